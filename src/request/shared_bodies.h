/* shared_bodies: memory for large request bodies that workers can read directly, which saves
 * copying the bodies through a socket. A body that finds no room here goes on the heap. */
#pragma once

#include "base/str.h"

struct shared_bodies; /* Opaque. */

/* Returns NULL if the system has no such memory to give. */
struct shared_bodies *shared_bodies_new(void);
/* These three accept NULL. */
void shared_bodies_free(struct shared_bodies *bodies);
/* Whether a body of `size` bytes is large enough to gain, and small enough to be let in. */
bool shared_bodies_suit(const struct shared_bodies *bodies, size_t size);
/* Gives the unused part back to the system. */
void shared_bodies_trim(struct shared_bodies *bodies);

/* `size` must suit. Returns NULL if there is no room. */
char *shared_bodies_take(struct shared_bodies *bodies, size_t size);
void shared_bodies_give_back(struct shared_bodies *bodies, const char *taken);
/* A descriptor that can only read. */
int shared_bodies_fd(const struct shared_bodies *bodies);
/* Whether `bytes` lie in this memory, and if so, where that descriptor finds them. */
bool shared_bodies_find(const struct shared_bodies *bodies, struct str bytes, uint32_t *offset);
