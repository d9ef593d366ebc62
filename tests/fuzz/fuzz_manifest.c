/* The input is a manifest. The lenient parser must read strict JSON as jansson does, and a manifest
 * that is accepted must name no file outside its model. */
#include "fuzz.h"

#include "store/manifest.h"

static void check_lenient_json(struct str input) {
    struct error error = {0};
    json_t *lenient = jsonx_parse_lenient(input, &error);
    CHECK((lenient == NULL) == (error.message[0] != '\0'));
    struct json_size size = {0};
    measure_json(lenient, 0, &size);
    CHECK(size.depth <= JSONX_DEPTH_MAX);

    /* jansson overlooks a NUL after a number or a constant. */
    json_t *strict = str_has(input, '\0') ? NULL : json_loadb(input.ptr, input.len, 0, NULL);
    CHECK(strict == NULL || json_equal(strict, lenient) || strstr(error.message, "nested") != NULL);
    json_decref(strict);
    json_decref(lenient);
}

static void check_manifest(struct str input) {
    struct manifest manifest;
    struct error error = {0};
    if (manifest_parse(&manifest, input, &error)) {
        const char *texts[] = {manifest.name, manifest.version, manifest.handler};
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            CHECK(texts[i] == NULL || (texts[i][0] != '\0' && text_is_utf8(str_of(texts[i]))));
        CHECK(manifest.runtime == NULL || manifest_is_runtime(manifest.runtime));
        char *path = mem_format("/%s/", manifest.config_file != NULL ? manifest.config_file : "a");
        CHECK(path[1] != '/' && strstr(path, "/../") == NULL);
        free(path);
    } else {
        CHECK(error.code == ERROR_INVALID_MODEL && error.message[0] != '\0');
    }
    manifest_free(&manifest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_lenient_json((struct str){(const char *)data, size});
    check_manifest((struct str){(const char *)data, size});
    return 0;
}
