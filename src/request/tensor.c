#include "request/tensor.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw tensors are used as they are");

const struct tensor_type *tensor_type_find(struct str name) {
    static const struct tensor_type types[] = {
        {"BOOL", TENSOR_BOOL, 1},       {"INT8", TENSOR_SIGNED, 1},
        {"INT16", TENSOR_SIGNED, 2},    {"INT32", TENSOR_SIGNED, 4},
        {"INT64", TENSOR_SIGNED, 8},    {"UINT8", TENSOR_UNSIGNED, 1},
        {"UINT16", TENSOR_UNSIGNED, 2}, {"UINT32", TENSOR_UNSIGNED, 4},
        {"UINT64", TENSOR_UNSIGNED, 8}, {"FP16", TENSOR_FLOAT, 2},
        {"BF16", TENSOR_FLOAT, 2},      {"FP32", TENSOR_FLOAT, 4},
        {"FP64", TENSOR_FLOAT, 8},      {"BYTES", TENSOR_BYTES, 0},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (str_is(name, types[i].name))
            return &types[i];
    }
    return NULL;
}

void tensor_add_bytes_element(struct buf *raw, struct str element) {
    uint32_t len = (uint32_t)element.len;
    buf_add_bytes(raw, &len, sizeof len);
    buf_add(raw, element);
}

bool tensor_next_bytes_element(struct str *raw, struct str *element) {
    uint32_t len = 0;
    if (raw->len < sizeof len)
        return false;
    memcpy(&len, raw->ptr, sizeof len);
    if (raw->len - sizeof len < len)
        return false;
    *element = (struct str){raw->ptr + sizeof len, len};
    *raw = str_skip(*raw, sizeof len + len);
    return true;
}

bool tensor_count_elements(const struct tensor_type *type, struct str raw, size_t *count) {
    if (type->element_bytes > 0) {
        *count = raw.len / type->element_bytes;
        return raw.len % type->element_bytes == 0;
    }
    *count = 0;
    for (struct str element; tensor_next_bytes_element(&raw, &element);)
        ++*count;
    return raw.len == 0;
}
