/* channel: a client's socket as a stream of plain bytes, with or without TLS. */
#pragma once

#include "net/internal.h"

struct channel;

/* None is called after `on_closed`, and only that one after channel_close. */
struct channel_events {
    /* Where the owner wants the next bytes, or NULL for anywhere. */
    char *(*space)(struct channel *channel, size_t *size);
    /* May be empty, when all that came was TLS's own. */
    void (*on_input)(struct channel *channel, struct str bytes);
    /* The peer has left, or the stream is broken. Never called from inside a channel_ function. */
    void (*on_end)(struct channel *channel);
    /* What channel_write had to keep has been sent. */
    void (*on_drained)(struct channel *channel);
    void (*on_closed)(struct channel *channel);
};

struct channel {
    union net_socket socket;
    struct net *net;
    const struct channel_events *events;
    SSL_CTX *tls_context;
    struct tls *tls;
    bool wants_tls; /* Still set after the first input only if the client spoke plainly. */
    bool heard;
    bool paused;
    bool peer_done;
    bool finishing;
    bool finished;
    bool closing;
    size_t pending_bytes; /* The memory that unsent writes hold. */
    uint64_t written_bytes;
    uv_shutdown_t shutdown;
    char peer[56];     /* The client's address and port, or "unix". */
    struct str client; /* The part of `peer` before the port. */
};

/* Accepts the listener's waiting client and starts to read. */
void channel_accept(struct channel *channel, struct listener *listener,
                    const struct channel_events *events);
/* Stops reading, or starts again. */
void channel_pause(struct channel *channel, bool paused);
/* Sends both, and keeps what the socket does not take: a reference if `owner` is set, else a copy.
 */
void channel_write(struct channel *channel, struct str head, struct str body, struct blob *owner);
/* How much of what was written the client has taken. */
uint64_t channel_taken_bytes(const struct channel *channel);
/* Ends our side once all is sent, and closes when the peer ends its own. Input is still delivered
 * meanwhile: closing with some unread would reset the connection and lose the answer. */
void channel_finish(struct channel *channel);
void channel_close(struct channel *channel);
/* Closes so that the peer sees an error, not an end. */
void channel_reset(struct channel *channel);
