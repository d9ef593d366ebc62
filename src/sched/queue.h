/* queue: the order in which waiting requests are offered to workers, and when requests expire.
 *
 * Requests wait in two lines. The main line is first come, first served, and batches are filled
 * from it. The members of a failed batch wait in the retry line, from which each runs alone. The
 * rest of the scheduler knows the order only through these functions. */
#pragma once

#include "base/heap.h"
#include "base/list.h"

/* Embedded in a request, which owns it. Zero-initialise it. Only the queue uses the fields. */
struct queue_entry {
    struct list link;
    struct heap_node deadline;
    bool waiting;
};

struct queue {
    struct list main_line;
    struct list retry_line;
    size_t length;
    struct heap deadlines;
};

enum queue_place {
    QUEUE_ARRIVAL, /* A new request: the back of the main line. */
    /* The front of the main line. It is for a request whose worker died before starting it, and for
     * a retry that need not be alone any more. */
    QUEUE_RETURNED,
    QUEUE_RETRY, /* Its batch failed: the back of the retry line. */
};

void queue_init(struct queue *queue);
/* Frees no entry. */
void queue_free(struct queue *queue);

/* `entry` must not be waiting. */
void queue_add(struct queue *queue, struct queue_entry *entry, enum queue_place place);
/* Takes a waiting entry out of its line. It keeps its deadline. */
void queue_remove(struct queue *queue, struct queue_entry *entry);

static inline bool queue_is_waiting(const struct queue_entry *entry) {
    return entry->waiting;
}

/* The number of entries in both lines. */
static inline size_t queue_length(const struct queue *queue) {
    return queue->length;
}

static inline struct queue_entry *queue_entry_at(const struct list *line, struct list *link) {
    return link != line ? CONTAINER_OF(link, struct queue_entry, link) : NULL;
}

/* These two walk the main line, and give NULL at its end. To remove an entry during a walk, ask for
 * the next one first. */
static inline struct queue_entry *queue_first(const struct queue *queue) {
    return queue_entry_at(&queue->main_line, queue->main_line.next);
}

static inline struct queue_entry *queue_next(const struct queue *queue,
                                             const struct queue_entry *entry) {
    return queue_entry_at(&queue->main_line, entry->link.next);
}

/* NULL if the retry line is empty. */
static inline struct queue_entry *queue_first_retry(const struct queue *queue) {
    return queue_entry_at(&queue->retry_line, queue->retry_line.next);
}

/* Sets or moves a deadline. It applies whether the request waits or runs, until it is cleared. */
void queue_set_deadline(struct queue *queue, struct queue_entry *entry, uint64_t deadline_ns);
/* Harmless for an entry without a deadline. Call it before the entry is freed. */
void queue_clear_deadline(struct queue *queue, struct queue_entry *entry);
/* The earliest deadline, or NEVER_NS. */
uint64_t queue_next_deadline_ns(const struct queue *queue);
/* Clears the earliest deadline if it is due, and returns its entry, or else NULL. Entries with the
 * same deadline expire in the order in which they were given it. */
struct queue_entry *queue_take_expired(struct queue *queue, uint64_t now_ns);
