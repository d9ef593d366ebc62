/* tensor: the Open Inference Protocol's datatypes, and raw tensors: elements in row-major order,
 * little-endian, and each BYTES element after its length in four bytes. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* The header that gives the length of the JSON before a body's raw tensors. */
#define TENSOR_JSON_LENGTH_HEADER "inference-header-content-length"
/* The content type that tells a worker that a parameter holds JSON and then raw tensors. */
#define TENSOR_CONTENT_TYPE "application/vnd.flambeau.tensors"

enum {
    TENSOR_DIMENSIONS_MAX = 64
};

enum tensor_kind {
    TENSOR_BOOL,
    TENSOR_SIGNED,
    TENSOR_UNSIGNED,
    TENSOR_FLOAT,
    TENSOR_BYTES,
};

struct tensor_type {
    const char *name;
    enum tensor_kind kind;
    size_t element_bytes; /* 0 for BYTES. */
};

/* NULL for an unknown name. */
const struct tensor_type *tensor_type_find(struct str name);

void tensor_add_bytes_element(struct buf *raw, struct str element);
/* Takes the next BYTES element off `*raw`. False if there is no whole one. */
bool tensor_next_bytes_element(struct str *raw, struct str *element);
/* False if `raw` ends in the middle of an element. */
bool tensor_count_elements(const struct tensor_type *type, struct str raw, size_t *count);
