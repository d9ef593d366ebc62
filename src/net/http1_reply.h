/* http1_reply: writes the head of an HTTP/1.1 response. No I/O. */
#pragma once

#include "base/request.h"

/* Appends the status line and the headers. Whatever `reply` holds, they form exactly one head.
 * `defaults` is a header block of what is sent unless the reply has it. */
void http1_reply_head(struct buf *out, const struct request *request, const struct reply *reply,
                      struct str defaults, bool keep_alive);
bool http1_reply_has_body(const struct request *request, const struct reply *reply);
