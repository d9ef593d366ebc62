/* inbox: splits what a worker sends into validated frames, and matches each frame to a batch that
 * the worker was sent. No I/O. */
#pragma once

#include "worker/answer_slots.h"
#include "worker/wire.h"

/* Views are valid until the inbox is next used. */
struct inbox_message {
    enum wire_kind kind;
    uint32_t position; /* The index of the message's batch among the worker's unanswered batches. */
    struct wire_result *results; /* RESULTS: one for each request of that batch. CHUNKS: some. */
    uint32_t result_count;
    const bool *continues;         /* RESULTS: each result's `more`. */
    const bool *silent;            /* RESULTS: each result's `silent`. */
    const struct buf *request_ids; /* RESULTS: the batch's request ids, joined by commas. */
    struct blob *owner;            /* Holds the bodies, if they are large. */
    uint64_t handler_ns;
    struct wire_failure failure; /* LOAD_FAILED and BATCH_FAILED */
    struct str gpu_problem;      /* ON_CPU: text that has not been checked. */
    json_t *metrics;
    json_t *acceleration; /* ACCELERATION: an object. */
    json_t *signature;    /* LOADED: what the worker says of its tensors, or NULL. */
};

enum inbox_status {
    INBOX_EMPTY,
    INBOX_MESSAGE,
    INBOX_BROKEN,
};

struct inbox; /* Opaque. */

struct inbox *inbox_new(enum wire_mode mode, uint64_t body_bytes_max);
void inbox_free(struct inbox *inbox);
/* Lets the worker say that it shares memory. `slots` must outlive the inbox. */
void inbox_offer_slots(struct inbox *inbox, struct answer_slots *slots);
bool inbox_shares_memory(const struct inbox *inbox);
/* Whether every batch has been answered. */
bool inbox_is_idle(const struct inbox *inbox);

/* Records that `item` is being sent, so that its result can be checked. A request with a shared
 * body is kept until then, because the worker may still have to read it. */
void inbox_expect(struct inbox *inbox, const struct wire_item *item);

/* Returns where to read the next bytes to. After reading, call inbox_filled with their count, and
 * take every message with inbox_next before asking for space again. */
char *inbox_space(struct inbox *inbox, size_t *size);
void inbox_filled(struct inbox *inbox, size_t size);
/* After INBOX_BROKEN, `error` says what the worker sent, and the inbox must not be read again. */
enum inbox_status inbox_next(struct inbox *inbox, const struct inbox_message **message,
                             struct error *error);
