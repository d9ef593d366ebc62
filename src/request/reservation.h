/* reservation: the part of a body's buffer that waits for bytes which have not arrived yet.
 *
 * Growing a buffer copies it, so a large body of known length gets its whole buffer early. The
 * empty part is not charged to the budget, or clients could use the budget up by announcing bodies
 * that they never send. It is only reserved. When other bodies need the memory, the oldest
 * reservations are revoked: their buffers shrink to what has arrived, and must grow from there. */
#pragma once

#include "base/list.h"
#include "request/budget.h"

struct request;

/* A member of the request. Zero-initialise it. */
struct reservation {
    struct list link; /* In the budget's `reservations`, while `bytes` is above 0. */
    uint64_t bytes;
    uint64_t tick; /* The budget's `ticks` when the reservation was made. */
    bool
        made; /* A body gets one reservation only, so that two cannot keep displacing each other. */
};

/* Grows the body's buffer to `capacity`, in shared memory if there is room, and reserves what that
 * adds. The budget must have room for it. */
void reservation_make(struct request *request, size_t capacity);
/* Takes `bytes` off the reservation, because they have arrived or the buffer is being freed. */
void reservation_reduce(struct request *request, uint64_t bytes);

/* Revokes reservations until they fit in what the budget has left. */
void reservations_fit(struct budget *budget);
/* Call this about twice a second. A body that is still arriving after two calls is slow, and gives
 * up its shared memory when another body finds none. */
void reservations_tick(struct budget *budget);
