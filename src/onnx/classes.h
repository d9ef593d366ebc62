/* classes: Triton's classification extension, which answers with an output's highest scores. */
#pragma once

#include "onnx/value.h"

/* Fills the empty value `classes` with the `count` highest elements of each row of `scores`, as
 * BYTES of the form "score:index". The first axis of a tensor with several axes is its batch, and
 * any other tensor is one row. `scores` must hold numbers. */
void classes_of(const struct value *scores, size_t count, struct value *classes);
