/* classifier: the built-in `image_classifier`, for JPEG files. Any unusual request is left
 * unanswered for the Python handler, so that both workers treat it the same way. */
#pragma once

#include "onnx/frames.h"
#include "onnx/session.h"

struct classifier;

/* Borrows `session` and `load`. Returns NULL, with the reason in `error`, if the model needs the
 * Python handler for every request. */
struct classifier *classifier_new(struct session *session, const struct load *load,
                                  struct error *error);
/* Accepts NULL. */
void classifier_free(struct classifier *classifier);
/* Answers the items that it can, and returns how many. */
size_t classifier_answer(struct classifier *classifier, struct item *items, size_t count);
