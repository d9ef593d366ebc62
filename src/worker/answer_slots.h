/* answer_slots: memory into which one worker writes its large results, and from which the server
 * sends them to clients. docs/worker-protocol.md has the layout. */
#pragma once

#include "request/blob.h"

#include <stdbool.h>
#include <stdint.h>

struct answer_slots; /* Opaque. */

/* Gives the descriptor for the worker in `fd`, which the caller closes. Returns NULL if the system
 * has no such memory to give. */
struct answer_slots *answer_slots_new(int *fd);
/* Call it once the worker has ended. A slot's memory stays until its blob has been released too.
 * Accepts NULL. */
void answer_slots_free(struct answer_slots *slots);

/* Returns a slot's whole contents. The worker may use the slot again once the blob is released.
 * Returns NULL if there is no such slot, or the server still holds it. */
struct blob *answer_slots_take(struct answer_slots *slots, uint32_t index);
/* Gives the free slots' memory back to the system, and returns whether all were free. Call it only
 * while the worker has no batch, because the worker may otherwise be writing. */
bool answer_slots_trim(struct answer_slots *slots);
