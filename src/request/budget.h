/* budget: the bytes of request bodies and unsent answers that the server holds for clients. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "request/shared_bodies.h"

#include <inttypes.h>

struct budget {
    uint64_t used_bytes;
    uint64_t limit_bytes;
    uint64_t peak_bytes; /* The highest `used_bytes` since the owner last reset this field. */
    struct shared_bodies *shared; /* Where large bodies go if there is room. May be NULL. */

    /* Kept by reservation.c. The list has the oldest first, and is valid only while
     * `reserved_bytes` is above 0, so that a budget can be zero-initialised. */
    uint64_t reserved_bytes;
    struct list reservations;
    uint64_t ticks;
};

static inline void budget_charge(struct budget *budget, uint64_t bytes) {
    budget->used_bytes += bytes;
    if (budget->used_bytes > budget->peak_bytes)
        budget->peak_bytes = budget->used_bytes;
}

static inline bool budget_has_room(const struct budget *budget, uint64_t bytes) {
    return budget->used_bytes + bytes <= budget->limit_bytes;
}

/* Sets the error for a request that finds no room, and returns false. */
static inline bool budget_refuse(const struct budget *budget, struct error *error) {
    return error_set(error, ERROR_UNAVAILABLE,
                     "The server already holds max_buffered_size for its clients, which is %" PRIu64
                     " bytes.",
                     budget->limit_bytes);
}
