/* reply_head: what a response's head holds, in every version of HTTP. No I/O. */
#pragma once

#include "request/headers.h"
#include "request/request.h"

typedef void reply_head_fn(void *data, struct header header);

/* Calls `add` for each header that does not depend on the framing. Names are valid, but values may
 * hold anything. `defaults` is a block of headers to send unless the reply sets them itself. */
void reply_head_list(const struct request *request, const struct reply *reply, struct str defaults,
                     reply_head_fn *add, void *data);
/* Appends `text` with blanks for its control characters, so that it cannot end its line. */
void reply_head_add_text(struct buf *out, struct str text);
/* Whether the status allows a body, and so a length. */
bool reply_head_is_framed(int status);
bool reply_head_has_body(const struct request *request, const struct reply *reply);
