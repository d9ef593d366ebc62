/* infer_request: an Open Inference Protocol request, checked against a model. No I/O. */
#pragma once

#include "onnx/value.h"

struct asked_output {
    size_t port;
    bool binary;
    size_t classes; /* Triton's parameter `classification`, or 0 for the tensor itself. */
};

struct infer_request {
    const struct signature *signature;
    struct buf id;              /* Empty if there is none. */
    struct value *inputs;       /* In the model's order. */
    bool *wanted;               /* For each of the model's outputs. */
    struct asked_output *asked; /* In the request's order. */
    size_t asked_count;
};

/* `json_length` is the binary extension's header, or absent for plain JSON. Keeps no view of
 * `body`. Free the request even if this fails. */
bool infer_request_parse(struct infer_request *request, const struct signature *signature,
                         struct str body, struct str json_length, struct error *error);
void infer_request_free(struct infer_request *request);
