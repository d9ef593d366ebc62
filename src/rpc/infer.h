/* infer: converts between ModelInfer's messages and the HTTP form of the same call, which is JSON
 * followed by raw tensors. Workers know only the HTTP form. No I/O. */
#pragma once

#include "base/arena.h"
#include "base/jsonx.h"

#include <open_inference.pb-c.h>

/* Appends the HTTP form, and sets the length of its JSON. Whether a tensor's size fits its shape is
 * left to the worker, which judges that for every protocol. */
bool infer_request_to_http(const Inference__ModelInferRequest *message, struct buf *body,
                           size_t *json_len, struct error *error);

/* Fills `response` with memory from `arena` and views of `json` and `raw`. Tensors go in
 * `contents`, unless `as_raw` is set or one of them has a datatype with no field there. */
bool infer_response_from_http(Inference__ModelInferResponse *response, struct arena *arena,
                              const json_t *json, struct str raw, bool as_raw, struct error *error);
