#include "onnx/load.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"

#define JSON_FILE_BYTES_MAX (64 * MIB)
#define THREADS_MAX 4096

static const char *text_field(const json_t *json, const char *name) {
    const char *text = json_string_value(json_object_get(json, name));
    CHECK(text != NULL);
    return text;
}

static int threads_from_environment(void) {
    int64_t count = 0;
    struct str first = str_trim(str_before(str_of(getenv("OMP_NUM_THREADS")), ','));
    return str_to_int(first, &count) && count > 0 && count <= THREADS_MAX ? (int)count : 0;
}

void load_init(struct load *load, struct str frame, const char *label) {
    json_t *json = json_loadb(frame.ptr, frame.len, JSON_ALLOW_NUL, NULL);
    const json_t *gpu = json_object_get(json, "gpu");
    const json_t *threads = json_object_get(json, "threads");
    *load = (struct load){
        .frame = frame,
        .label = label,
        .model_name = text_field(json, "model_name"),
        .model_dir = text_field(json, "model_dir"),
        .handler = text_field(json, "handler"),
        .python = text_field(json, "python"),
        .python_path = json_string_value(json_object_get(json, "python_path")),
        .gpu = json_is_integer(gpu) ? (int)json_integer_value(gpu) : -1,
        .threads = (int)json_integer_value(threads),
        .threads_are_fixed = !json_is_integer(threads),
        .limits_pixels = json_is_true(json_object_get(json, "limit_max_image_pixels")),
        .body_bytes_max = (size_t)json_integer_value(json_object_get(json, "max_response_size")),
        .json = json,
        .manifest = json_object_get(json, "manifest"),
    };
    if (load->threads_are_fixed)
        load->threads = threads_from_environment();
}

void load_free(struct load *load) {
    json_decref(load->json);
}

char *load_manifest_path(const struct load *load, const char *field) {
    const char *name =
        json_string_value(json_object_get(json_object_get(load->manifest, "model"), field));
    if (name == NULL || name[0] == '\0')
        return NULL;
    return name[0] == '/' ? mem_strdup(name) : mem_format("%s/%s", load->model_dir, name);
}

json_t *load_read_json(const struct load *load, const char *name) {
    char *path = mem_format("%s/%s", load->model_dir, name);
    struct buf contents = {0};
    struct error error;
    json_t *json = NULL;
    if (fs_read(path, JSON_FILE_BYTES_MAX, &contents, &error)) {
        struct str text = buf_str(&contents);
        text = str_skip(text, str_starts(text, "\xEF\xBB\xBF") ? 3 : 0);
        json = json_loadb(text.ptr, text.len, 0, NULL);
    }
    buf_free(&contents);
    free(path);
    return json;
}
