/* response: the Open Inference Protocol's answers. No I/O. */
#pragma once

#include "onnx/infer_request.h"

/* `outputs` are in the model's order. `*json_len` is set to 0 unless the body uses the binary
 * extension. `request_id` is used as the id if the client's JSON had none. */
bool response_write(const struct infer_request *request, const struct value *outputs,
                    const char *model_name, struct str request_id, struct buf *body,
                    size_t *json_len, struct error *error);
/* The model's metadata, without its name. */
void response_describe(const struct signature *signature, struct buf *out);
