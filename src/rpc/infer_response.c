#include "request/tensor.h"
#include "rpc/infer.h"

typedef Inference__ModelInferResponse__InferOutputTensor output_tensor;

#define NEW(arena, pointer, count) ((pointer) = arena_alloc((arena), (count) * sizeof *(pointer)))

static void take_text(char **field, const json_t *object, const char *key) {
    struct str text = jsonx_str(json_object_get(object, key));
    if (text.len > 0)
        *field = (char *)text.ptr;
}

/* Returns NULL for a value that a parameter cannot hold, and for the binary extension's
 * parameters. */
static Inference__InferParameter *parameter_of(struct arena *arena, const char *key,
                                               const json_t *value) {
    Inference__InferParameter parameter = INFERENCE__INFER_PARAMETER__INIT;
    if (str_starts(str_of(key), "binary_data"))
        return NULL;
    if (json_is_boolean(value)) {
        parameter.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_BOOL_PARAM;
        parameter.bool_param = json_is_true(value);
    } else if (json_is_integer(value)) {
        parameter.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_INT64_PARAM;
        parameter.int64_param = json_integer_value(value);
    } else if (json_is_real(value)) {
        parameter.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_DOUBLE_PARAM;
        parameter.double_param = json_real_value(value);
    } else if (json_is_string(value)) {
        parameter.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_STRING_PARAM;
        parameter.string_param = (char *)json_string_value(value);
    } else {
        return NULL;
    }
    return memcpy(arena_alloc(arena, sizeof parameter), &parameter, sizeof parameter);
}

/* Copies the "parameters" of `json` into `owner`. It is a macro because each message's map has its
 * own entry type, which `init` initialises. */
#define TAKE_PARAMETERS(arena, owner, json, init)                                                  \
    do {                                                                                           \
        json_t *given = json_object_get((json), "parameters");                                     \
        NEW((arena), (owner)->parameters, json_object_size(given));                                \
        for (void *at = json_object_iter(given); at != NULL;                                       \
             at = json_object_iter_next(given, at)) {                                              \
            const char *key = json_object_iter_key(at);                                            \
            size_t place = (owner)->n_parameters;                                                  \
            init(NEW((arena), (owner)->parameters[place], 1));                                     \
            (owner)->parameters[place]->key = (char *)key;                                         \
            (owner)->parameters[place]->value =                                                    \
                parameter_of((arena), key, json_object_iter_value(at));                            \
            (owner)->n_parameters += (owner)->parameters[place]->value != NULL;                    \
        }                                                                                          \
    } while (false)

/* Copies the elements to aligned memory, and widens those of fewer than 32 bits. */
static void *widen(struct arena *arena, const struct tensor_type *type, struct str raw,
                   size_t count) {
    size_t size = type->element_bytes;
    if (size >= sizeof(int32_t))
        return memcpy(arena_alloc(arena, raw.len), raw.ptr, raw.len);
    int32_t *values = arena_alloc(arena, count * sizeof *values);
    int32_t range = 1 << (8 * size);
    for (size_t i = 0; i < count; i++) {
        values[i] = 0;
        memcpy(&values[i], raw.ptr + i * size, size);
        if (type->kind == TENSOR_SIGNED && values[i] >= range / 2)
            values[i] -= range;
    }
    return values;
}

static void fill_contents(Inference__InferTensorContents *contents, struct arena *arena,
                          const struct tensor_type *type, struct str raw) {
    size_t count = 0;
    CHECK(tensor_count_elements(type, raw, &count));
    if (count == 0)
        return;
    if (type->kind == TENSOR_BYTES) {
        NEW(arena, contents->bytes_contents, count);
        for (struct str element; tensor_next_bytes_element(&raw, &element);)
            contents->bytes_contents[contents->n_bytes_contents++] =
                (ProtobufCBinaryData){element.len, (uint8_t *)element.ptr};
        return;
    }
    void *values = widen(arena, type, raw, count);
    bool wide = type->element_bytes == sizeof(uint64_t);
    if (type->kind == TENSOR_BOOL)
        contents->bool_contents = values, contents->n_bool_contents = count;
    else if (type->kind == TENSOR_SIGNED && wide)
        contents->int64_contents = values, contents->n_int64_contents = count;
    else if (type->kind == TENSOR_SIGNED)
        contents->int_contents = values, contents->n_int_contents = count;
    else if (type->kind == TENSOR_UNSIGNED && wide)
        contents->uint64_contents = values, contents->n_uint64_contents = count;
    else if (type->kind == TENSOR_UNSIGNED)
        contents->uint_contents = values, contents->n_uint_contents = count;
    else if (wide)
        contents->fp64_contents = values, contents->n_fp64_contents = count;
    else
        contents->fp32_contents = values, contents->n_fp32_contents = count;
}

/* Takes the tensor's own bytes off `*raw`, into `*own`. */
static bool read_output(output_tensor *tensor, struct arena *arena, const json_t *json,
                        struct str *raw, ProtobufCBinaryData *own, struct error *error) {
    inference__model_infer_response__infer_output_tensor__init(tensor);
    take_text(&tensor->name, json, "name");
    take_text(&tensor->datatype, json, "datatype");
    TAKE_PARAMETERS(arena, tensor, json,
                    inference__model_infer_response__infer_output_tensor__parameters_entry__init);
    const json_t *shape = json_object_get(json, "shape");
    tensor->n_shape = json_array_size(shape);
    NEW(arena, tensor->shape, tensor->n_shape);
    for (size_t i = 0; i < tensor->n_shape; i++)
        tensor->shape[i] = json_integer_value(json_array_get(shape, i));

    const struct tensor_type *type = tensor_type_find(str_of(tensor->datatype));
    const json_t *size = json_object_get(json_object_get(json, "parameters"), "binary_data_size");
    struct str bytes = {raw->ptr, (size_t)json_integer_value(size)};
    size_t count = 0;
    if (type == NULL || !json_is_integer(size) || bytes.len > raw->len ||
        !tensor_count_elements(type, bytes, &count))
        return error_set(error, ERROR_INTERNAL, "output \"%.200s\" is not a whole binary tensor",
                         tensor->name);
    *own = (ProtobufCBinaryData){bytes.len, (uint8_t *)bytes.ptr};
    *raw = str_skip(*raw, bytes.len);
    return true;
}

bool infer_response_from_http(Inference__ModelInferResponse *response, struct arena *arena,
                              const json_t *json, struct str raw, bool as_raw,
                              struct error *error) {
    const json_t *outputs = json_object_get(json, "outputs");
    if (!json_is_array(outputs))
        return error_set(error, ERROR_INTERNAL, "it has no list of outputs");
    take_text(&response->model_name, json, "model_name");
    take_text(&response->model_version, json, "model_version");
    take_text(&response->id, json, "id");
    TAKE_PARAMETERS(arena, response, json, inference__model_infer_response__parameters_entry__init);
    size_t count = response->n_outputs = json_array_size(outputs);
    NEW(arena, response->outputs, count);
    NEW(arena, response->raw_output_contents, count);
    for (size_t i = 0; i < count; i++) {
        output_tensor *tensor = NEW(arena, response->outputs[i], 1);
        if (!read_output(tensor, arena, json_array_get(outputs, i), &raw,
                         &response->raw_output_contents[i], error))
            return false;
        const struct tensor_type *type = tensor_type_find(str_of(tensor->datatype));
        as_raw = as_raw || (type->kind == TENSOR_FLOAT && type->element_bytes < sizeof(float));
    }
    response->n_raw_output_contents = as_raw ? count : 0;
    for (size_t i = 0; i < count && !as_raw; i++) {
        output_tensor *tensor = response->outputs[i];
        ProtobufCBinaryData own = response->raw_output_contents[i];
        inference__infer_tensor_contents__init(NEW(arena, tensor->contents, 1));
        fill_contents(tensor->contents, arena, tensor_type_find(str_of(tensor->datatype)),
                      (struct str){(const char *)own.data, own.len});
    }
    return true;
}
