/* value: a tensor in memory, and a model's inputs and outputs. */
#pragma once

#include "request/tensor.h"

struct shape {
    size_t rank;
    int64_t sizes[TENSOR_DIMENSIONS_MAX];
};

/* A NULL `type` means "absent". */
struct value {
    const struct tensor_type *type;
    struct shape shape;
    struct buf raw; /* Owned, in the raw form that request/tensor.h describes. */
};

struct port {
    char *name;
    const struct tensor_type *type;
    /* A dynamic size is -1. ONNX Runtime also gives rank 0 for a rank that is not known. */
    struct shape shape;
};

struct ports {
    struct port *items;
    size_t count;
};

struct signature {
    struct ports inputs;
    struct ports outputs; /* Leaves out the outputs that the protocol has no datatype for. */
    size_t hidden_output_count;
};

/* False if the product of the sizes is too large for any memory. */
bool shape_count(const struct shape *shape, size_t *count);
/* Whether the ranks, and all sizes from axis `first` on, are equal. */
bool shape_equal_from(const struct shape *a, const struct shape *b, size_t first);
/* Appends a JSON list. */
void shape_format(struct buf *out, const struct shape *shape);

/* An array of absent values. */
struct value *values_new(size_t count);
/* Accepts NULL. */
void values_free(struct value *values, size_t count);

/* The index of the port, or `ports->count`. */
size_t ports_find(const struct ports *ports, struct str name);
