/* The input is a YAML file. What is accepted must be within the limits with its aliases written
 * out, and must be a value that JSON can hold. */
#include "fuzz.h"

#include "base/yaml_doc.h"

#define DUMPED_VALUES_MAX 2000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct error error = {0};
    json_t *document = yaml_doc_parse((struct str){(const char *)data, size}, &error);
    CHECK((document == NULL) == (error.message[0] != '\0'));
    if (document == NULL)
        return 0;
    struct json_size measured = {0};
    measure_json(document, 0, &measured);
    CHECK(measured.depth <= JSONX_DEPTH_MAX && measured.values <= YAML_DOC_NODES_MAX);
    if (measured.values <= DUMPED_VALUES_MAX) {
        char *text = json_dumps(document, JSON_ENCODE_ANY);
        CHECK(text != NULL);
        json_t *again = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        CHECK(json_equal(document, again));
        json_decref(again);
        free(text);
    }
    json_decref(document);
    return 0;
}
