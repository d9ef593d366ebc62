/* infer: converts between ModelInfer's messages and the HTTP form of the same call, which is JSON
 * followed by raw tensors. Workers know only the HTTP form. No I/O. */
#pragma once

#include "request/request.h"

#include <open_inference.pb-c.h>

/* Decodes the request's body. The raw tensors stay where they are, so the body's buffer is kept,
 * although it then counts as empty. Returns NULL if the body is not such a message. */
Inference__ModelInferRequest *infer_request_decode(struct request *request, struct error *error);

/* Makes the HTTP form: the JSON is the param's value, and the tensors are its tail. Typed contents
 * are rewritten in place. Whether a tensor's size fits its shape is left to the worker, which
 * judges that for every protocol. */
bool infer_request_to_http(struct request *request, const Inference__ModelInferRequest *message,
                           struct request_param *param, struct error *error);

/* A worker's answer in the HTTP form. */
struct infer_answer {
    const json_t *json;
    struct str raw;
    struct blob *raw_owner; /* May be NULL. */
    size_t typed_bytes_max; /* The most memory that encoding its numbers as `contents` may take. */
};

/* Appends the ModelInferResponse for `message` to `response`. The tensors are raw if the request's
 * were, or if one has a datatype with no field in `contents`. Call rope_free afterwards, even on
 * failure. */
bool infer_response_from_http(const Inference__ModelInferRequest *message,
                              struct infer_answer answer, struct rope *response,
                              struct error *error);
