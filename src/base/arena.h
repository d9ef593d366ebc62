/* arena: small allocations that are freed together. Zero-initialise it. */
#pragma once

#include "base/str.h"

struct arena {
    struct arena_block *newest;
};

/* Uninitialised, and aligned for any of our structs. */
__attribute__((returns_nonnull)) void *arena_alloc(struct arena *arena, size_t size);
/* The copy is followed by a NUL. An absent view, whose `ptr` is NULL, stays absent. */
struct str arena_copy(struct arena *arena, struct str text);
void arena_free(struct arena *arena);
