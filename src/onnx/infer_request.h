/* question: an Open Inference Protocol request, checked against a model. No I/O. */
#pragma once

#include "onnx/value.h"

struct asked_output {
    size_t port;
    bool binary;
};

struct question {
    const struct signature *signature;
    struct buf id;              /* Empty if there is none. */
    struct value *inputs;       /* In the model's order. */
    bool *wanted;               /* For each of the model's outputs. */
    struct asked_output *asked; /* In the request's order. */
    size_t asked_count;
};

/* `json_length` is the binary extension's header, or absent for plain JSON. Keeps no view of
 * `body`. Free the question even if this fails. */
bool question_parse(struct question *question, const struct signature *signature, struct str body,
                    struct str json_length, struct error *error);
void question_free(struct question *question);
