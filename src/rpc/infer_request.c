#include "base/text.h"
#include "request/tensor.h"
#include "rpc/infer.h"
#include "rpc/methods.h"

#include <inttypes.h>
#include <math.h>

typedef Inference__ModelInferRequest__InferInputTensor input_tensor;

/* Closes an object or a list. Every member and element is written with a comma after it, so this
 * first removes the last comma. */
static void close_with(struct buf *json, char bracket) {
    json->len -= json->ptr[json->len - 1] == ',';
    buf_add_char(json, bracket);
    buf_add_char(json, ',');
}

static void add_text(struct buf *json, const char *key, const char *text) {
    buf_format(json, "\"%s\":", key);
    text_add_json(json, str_of(text));
    buf_add_char(json, ',');
}

static void add_parameter(struct buf *json, const char *key,
                          const Inference__InferParameter *value) {
    /* Skip the binary extension's parameters, which the server sets itself. */
    if (value == NULL || str_starts(str_of(key), "binary_data"))
        return;
    text_add_json(json, str_of(key));
    buf_add_char(json, ':');
    switch (value->parameter_choice_case) {
    case INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_BOOL_PARAM:
        buf_add(json, value->bool_param ? STR("true") : STR("false"));
        break;
    case INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_INT64_PARAM:
        buf_format(json, "%" PRId64, value->int64_param);
        break;
    case INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_UINT64_PARAM:
        buf_add_uint(json, value->uint64_param);
        break;
    case INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_STRING_PARAM:
        text_add_json(json, str_of(value->string_param));
        break;
    case INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_DOUBLE_PARAM:
        if (isfinite(value->double_param))
            buf_format(json, "%.16e", value->double_param);
        else
            buf_add(json, STR("null"));
        break;
    default:
        buf_add(json, STR("null"));
    }
    buf_add_char(json, ',');
}

/* Opens the member "parameters". A macro, since each message's map has a type of its own. */
#define OPEN_PARAMETERS(json, owner)                                                               \
    do {                                                                                           \
        buf_add((json), STR("\"parameters\":{"));                                                  \
        for (size_t at = 0; at < (owner)->n_parameters; at++)                                      \
            add_parameter((json), (owner)->parameters[at]->key, (owner)->parameters[at]->value);   \
    } while (false)

/* Protobuf has no integers narrower than 32 bits, so INT8, INT16 and their unsigned forms arrive
 * widened. Returns false if a value does not fit `type`. */
static bool narrow_in_place(const struct tensor_type *type, void *values, size_t count) {
    int64_t range = INT64_C(1) << (8 * type->element_bytes);
    int64_t least = type->kind == TENSOR_SIGNED ? -range / 2 : 0;
    for (size_t i = 0; i < count; i++) {
        int64_t value = type->kind == TENSOR_UNSIGNED ? (int64_t)((const uint32_t *)values)[i]
                                                      : ((const int32_t *)values)[i];
        if (value < least || value >= least + range)
            return false;
        memcpy((char *)values + i * type->element_bytes, &value, type->element_bytes);
    }
    return true;
}

/* The field that holds elements of `type`, or NULL if it is empty or there is none. */
static void *field_of(const Inference__InferTensorContents *contents,
                      const struct tensor_type *type, size_t *count) {
    bool wide = type->element_bytes == sizeof(uint64_t);
    switch (type->kind) {
    case TENSOR_BOOL:
        *count = contents->n_bool_contents;
        return contents->bool_contents;
    case TENSOR_SIGNED:
        *count = wide ? contents->n_int64_contents : contents->n_int_contents;
        return wide ? (void *)contents->int64_contents : contents->int_contents;
    case TENSOR_UNSIGNED:
        *count = wide ? contents->n_uint64_contents : contents->n_uint_contents;
        return wide ? (void *)contents->uint64_contents : contents->uint_contents;
    case TENSOR_FLOAT:
        *count = wide ? contents->n_fp64_contents : contents->n_fp32_contents;
        *count = type->element_bytes >= sizeof(float) ? *count : 0;
        return wide ? (void *)contents->fp64_contents : contents->fp32_contents;
    default:
        *count = contents->n_bytes_contents;
        return contents->bytes_contents;
    }
}

static size_t count_all(const Inference__InferTensorContents *contents) {
    return contents == NULL ? 0
                            : contents->n_bool_contents + contents->n_int_contents +
                                  contents->n_int64_contents + contents->n_uint_contents +
                                  contents->n_uint64_contents + contents->n_fp32_contents +
                                  contents->n_fp64_contents + contents->n_bytes_contents;
}

static bool refuse(const input_tensor *tensor, const char *reason, struct error *error) {
    return error_set(error, ERROR_BAD_REQUEST, "Input \"%.200s\" (%.20s) %s.", tensor->name,
                     tensor->datatype, reason);
}

static bool join_elements(struct request *request, const ProtobufCBinaryData *elements,
                          size_t count, struct str *raw, struct error *error) {
    size_t size = count * sizeof(uint32_t);
    for (size_t i = 0; i < count; i++)
        size += elements[i].len;
    struct buf joined = {.ptr = rpc_allocate(request, size, error), .capacity = size};
    if (joined.ptr == NULL)
        return false;
    for (size_t i = 0; i < count; i++)
        tensor_add_bytes_element(&joined, (struct str){(char *)elements[i].data, elements[i].len});
    *raw = buf_str(&joined);
    return true;
}

/* Sets `*raw` to the raw form of the tensor's typed contents, if it has any. */
static bool convert_contents(struct request *request, const input_tensor *tensor, struct str *raw,
                             struct error *error) {
    const struct tensor_type *type = tensor_type_find(str_of(tensor->datatype));
    if (type == NULL)
        return refuse(tensor, "has an unknown datatype", error);
    if (count_all(tensor->contents) == 0)
        return true;
    size_t count = 0;
    void *values = field_of(tensor->contents, type, &count);
    if (count != count_all(tensor->contents))
        return refuse(tensor, "has contents in the field of another datatype", error);
    if (type->kind == TENSOR_BYTES)
        return join_elements(request, values, count, raw, error);
    *raw = (struct str){values, count * type->element_bytes};
    return type->element_bytes >= sizeof(uint32_t) || narrow_in_place(type, values, count) ||
           refuse(tensor, "has a value outside the range of its datatype", error);
}

static void describe_input(struct buf *json, const input_tensor *tensor, size_t raw_bytes) {
    buf_add_char(json, '{');
    add_text(json, "name", tensor->name);
    buf_add(json, STR("\"shape\":["));
    for (size_t i = 0; i < tensor->n_shape; i++)
        buf_format(json, "%" PRId64 ",", tensor->shape[i]);
    close_with(json, ']');
    add_text(json, "datatype", tensor->datatype);
    OPEN_PARAMETERS(json, tensor);
    buf_format(json, "\"binary_data_size\":%zu}},", raw_bytes);
}

/* Sets each input's raw form in `tensors`. */
static bool describe_inputs(struct request *request, const Inference__ModelInferRequest *message,
                            struct buf *json, struct str *tensors, struct error *error) {
    bool is_raw = message->n_raw_input_contents > 0;
    if (is_raw && message->n_raw_input_contents != message->n_inputs)
        return error_set(error, ERROR_BAD_REQUEST,
                         "There are %zu raw_input_contents for %zu inputs.",
                         message->n_raw_input_contents, message->n_inputs);
    buf_add(json, STR("\"inputs\":["));
    for (size_t i = 0; i < message->n_inputs; i++) {
        const input_tensor *tensor = message->inputs[i];
        tensors[i] = is_raw ? (struct str){(const char *)message->raw_input_contents[i].data,
                                           message->raw_input_contents[i].len}
                            : STR_NONE;
        if (tensor->n_shape > TENSOR_DIMENSIONS_MAX)
            return refuse(tensor, "has more than 64 dimensions", error);
        if (is_raw && count_all(tensor->contents) > 0)
            return refuse(tensor, "has contents beside raw_input_contents", error);
        if (!convert_contents(request, tensor, &tensors[i], error))
            return false;
        describe_input(json, tensor, tensors[i].len);
    }
    close_with(json, ']');
    return true;
}

static void describe_outputs(const Inference__ModelInferRequest *message, struct buf *json) {
    buf_add(json, STR("\"outputs\":["));
    for (size_t i = 0; i < message->n_outputs; i++) {
        buf_add_char(json, '{');
        add_text(json, "name", message->outputs[i]->name);
        OPEN_PARAMETERS(json, message->outputs[i]);
        buf_add(json, STR("\"binary_data\":true}},"));
    }
    close_with(json, ']');
}

static bool describe_request(struct request *request, const Inference__ModelInferRequest *message,
                             struct buf *json, struct str *tensors, struct error *error) {
    buf_add_char(json, '{');
    if (message->id[0] != '\0')
        add_text(json, "id", message->id);
    add_text(json, "model_name", message->model_name);
    if (!describe_inputs(request, message, json, tensors, error))
        return false;
    if (message->n_outputs > 0)
        describe_outputs(message, json);
    OPEN_PARAMETERS(json, message);
    buf_add(json, STR("\"binary_data_output\":true}}"));
    return true;
}

bool infer_request_to_http(struct request *request, const Inference__ModelInferRequest *message,
                           struct request_param *param, struct error *error) {
    struct str *tensors = rpc_allocate(request, message->n_inputs * sizeof *tensors, error);
    struct buf json = {0};
    char *kept = tensors != NULL && describe_request(request, message, &json, tensors, error)
                     ? rpc_allocate(request, json.len, error)
                     : NULL;
    if (kept != NULL) {
        param->value = (struct str){memcpy(kept, json.ptr, json.len), json.len};
        param->tail = tensors;
        param->tail_count = message->n_inputs;
    }
    buf_free(&json);
    return kept != NULL &&
           (request_param_size(param) <= UINT32_MAX ||
            error_set(error, ERROR_TOO_LARGE, "The inputs together are above the limit of 4 GiB."));
}
