/* idmap: a hash table from our own non-zero ids to borrowed pointers. Zero-initialise it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct idmap {
    struct idmap_entry *entries;
    size_t capacity;
    size_t count;
};

/* `id` must not be in the map. */
void idmap_put(struct idmap *map, uint64_t id, void *value);
/* Both give NULL for an unknown id. */
void *idmap_get(const struct idmap *map, uint64_t id);
void *idmap_take(struct idmap *map, uint64_t id);
void idmap_free(struct idmap *map);
