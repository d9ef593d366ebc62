#include "base/idmap.h"

#include "base/mem.h"

/* Linear probing in a power-of-two table that is at most half full. Id 0 marks a free entry. */
struct idmap_entry {
    uint64_t id;
    void *value;
};

static size_t home_of(const struct idmap *map, uint64_t id) {
    return (size_t)((id * UINT64_C(0x9E3779B97F4A7C15)) >> 32U) & (map->capacity - 1);
}

/* The entry that holds `id`, or the free one where it belongs. */
static size_t find(const struct idmap *map, uint64_t id) {
    size_t index = home_of(map, id);
    while (map->entries[index].id != 0 && map->entries[index].id != id)
        index = (index + 1) & (map->capacity - 1);
    return index;
}

static void grow(struct idmap *map) {
    struct idmap old = *map;
    map->capacity = old.capacity > 0 ? old.capacity * 2 : 16;
    map->entries = mem_zeroed(map->capacity * sizeof *map->entries);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.entries[i].id != 0)
            map->entries[find(map, old.entries[i].id)] = old.entries[i];
    }
    free(old.entries);
}

void idmap_put(struct idmap *map, uint64_t id, void *value) {
    if (map->count * 2 >= map->capacity)
        grow(map);
    struct idmap_entry *entry = &map->entries[find(map, id)];
    CHECK(id != 0 && entry->id == 0);
    *entry = (struct idmap_entry){id, value};
    map->count++;
}

void *idmap_get(const struct idmap *map, uint64_t id) {
    return map->count > 0 ? map->entries[find(map, id)].value : NULL;
}

void *idmap_take(struct idmap *map, uint64_t id) {
    if (map->count == 0)
        return NULL;
    size_t mask = map->capacity - 1;
    size_t hole = find(map, id);
    if (map->entries[hole].id == 0)
        return NULL;
    void *value = map->entries[hole].value;
    /* A search stops at the first free entry. So each later entry whose search would cross the hole
     * moves into it, and no tombstones are needed. */
    for (size_t next = (hole + 1) & mask; map->entries[next].id != 0; next = (next + 1) & mask) {
        size_t probed = (next - home_of(map, map->entries[next].id)) & mask;
        if (probed >= ((next - hole) & mask)) {
            map->entries[hole] = map->entries[next];
            hole = next;
        }
    }
    map->entries[hole] = (struct idmap_entry){0};
    map->count--;
    return value;
}

void idmap_free(struct idmap *map) {
    free(map->entries);
    *map = (struct idmap){0};
}
