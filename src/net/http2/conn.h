/* http2_conn: joins an HTTP/2 connection to its channel and to the loop. */
#pragma once

#include "net/channel.h"

struct http2_conn; /* Opaque. */

/* If `refusal` is set, it is the answer to every request. */
struct http2_conn *http2_conn_new(struct channel *channel, const struct listener *listener,
                                  const struct error *refusal);
/* Abandons what is still unanswered. Accepts NULL. */
void http2_conn_free(struct http2_conn *conn);

void http2_conn_receive(struct http2_conn *conn, struct str bytes);
/* Sends what there is before the loop next waits, so that a turn's answers share one write. */
void http2_conn_flush_soon(struct http2_conn *conn);
/* For the connection at `link` in `flushable`. */
void http2_conn_flush(struct list *link);
/* Applies the time limits, and net_close. */
void http2_conn_sweep(struct http2_conn *conn);
