/* outbox: gathers the frames for one worker, and writes them all at once. Zero-initialise it. */
#pragma once

#include "worker/wire.h"

#include <uv.h>

struct outbox {
    struct buf bytes;
    size_t frame_start;
    uint64_t frame_spliced_bytes;
    /* Large values are not copied, but written straight from their requests. Each splice keeps its
     * request alive until the write is done. */
    struct outbox_splice *splices;
    size_t splice_count;
    size_t splice_capacity;
};

void outbox_add_load(struct outbox *outbox, const json_t *load);
/* Adds one member of a batch. Flush only between batches. `shared` is NULL unless the worker shares
 * memory. Then the caller keeps a request with a shared body until the worker has answered. */
void outbox_add_request(struct outbox *outbox, const struct wire_item *item,
                        const struct shared_bodies *shared);
/* Sends the start of the LOAD frame at once, with two descriptors. If that fails, the worker gets
 * the frame without them. */
void outbox_pass_fds(struct outbox *outbox, int socket_fd, const int fds[2]);
void outbox_add_cancel(struct outbox *outbox, uint64_t id, bool timed_out);
/* A failed write is not reported. It means that the worker is gone, which the code that reads from
 * the worker will notice. */
void outbox_flush(struct outbox *outbox, uv_stream_t *stream);
void outbox_free(struct outbox *outbox);
