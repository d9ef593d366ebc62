/* tensors: the handler `flambeau.onnx`, which serves a model over the Open Inference Protocol. */
#pragma once

#include "onnx/frames.h"
#include "onnx/session.h"

struct tensors;

/* Borrows `session` and `load`. */
struct tensors *tensors_new(struct session *session, const struct load *load);
/* Accepts NULL. */
void tensors_free(struct tensors *tensors);

/* Appends the payload of LOADED. */
void tensors_describe(const struct tensors *tensors, struct buf *out);
/* Answers every item. */
void tensors_answer(struct tensors *tensors, struct item *items, size_t count);
