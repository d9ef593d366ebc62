/* places: a limit on open connections, under which the longest idle one makes way. No I/O. */
#pragma once

#include "base/list.h"

struct places {
    size_t count;
    size_t taken;
    /* The places whose connections may be idle, the least recently active first. A place leaves the
     * list when its connection is found to be busy, so that a search does not visit it again. */
    struct list candidates;
};

/* A member of the connection. Zero-initialise it. */
struct place {
    struct places *places; /* NULL while the connection has no place. */
    struct list link;
};

/* Closes the connection that holds `place` if it is idle, and returns whether it did. */
typedef bool place_evict_fn(struct place *place);

void places_init(struct places *places, size_t count);
/* Takes a free place, or else that of the longest idle connection. False if all are busy. */
bool place_take(struct place *place, struct places *places, place_evict_fn *evict);

/* These three do nothing for a connection that has no place. */
void place_give_up(struct place *place);
/* Makes the connection the last to be evicted. */
void place_note_activity(struct place *place);
/* Makes a connection that was found busy a candidate again. Call it periodically, because a
 * connection can also become idle by doing nothing. */
void place_reconsider(struct place *place);
