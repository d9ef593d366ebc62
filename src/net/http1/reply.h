/* http1_reply: writes the head of an HTTP/1.1 response. No I/O. */
#pragma once

#include "request/request.h"

enum http1_framing {
    HTTP1_FRAMED_BY_LENGTH,
    HTTP1_FRAMED_BY_CHUNKS,
    HTTP1_FRAMED_BY_CLOSE, /* A stream to an HTTP/1.0 client. */
};

/* Appends the status line and the headers. No text in `reply` can add a line or end the head early.
 * `defaults` is a block of headers to send unless the reply sets them itself. */
void http1_reply_head(struct buf *out, const struct request *request, const struct reply *reply,
                      struct str defaults, enum http1_framing framing, bool keep_alive);
/* Appends `body` as one chunk, unless it is empty. If `last` is set, also ends the stream. */
void http1_reply_chunk(struct buf *out, struct str body, bool last);
