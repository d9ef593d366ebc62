/* rope: a queue of bytes that refers to large pieces instead of copying them. It lets a tensor go
 * from a worker's answer into a gRPC message and on to the socket. Zero-initialise it. */
#pragma once

#include "base/buf.h"
#include "request/blob.h"

struct rope {
    size_t len;
    size_t held_bytes; /* The memory that it keeps alive, which counts a shared blob in full. */
    struct rope_piece *first;
    struct rope_piece *last;
    struct rope_piece *last_shared;
};

/* `owner` holds `bytes`, or is NULL. The bytes are copied if it is NULL, or if they are few. */
void rope_add(struct rope *rope, struct str bytes, struct blob *owner);
void rope_add_rope(struct rope *rope, const struct rope *other);
/* Moves the first `count` bytes, which the rope must have, to the end of `out`. */
void rope_take(struct rope *rope, size_t count, struct buf *out);
/* Leaves an empty rope that can be used again. */
void rope_free(struct rope *rope);
