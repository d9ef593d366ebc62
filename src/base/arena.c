#include "base/arena.h"

#include "base/mem.h"
#include "base/units.h"

enum {
    BLOCK_BYTES = 960,
    ALIGN_BYTES = 8,
};

struct arena_block {
    struct arena_block *older;
    size_t used;
    size_t capacity;
    char bytes[];
};

void *arena_alloc(struct arena *arena, size_t size) {
    CHECK(size < SIZE_MAX / 2);
    size = (size + ALIGN_BYTES - 1) / ALIGN_BYTES * ALIGN_BYTES;
    struct arena_block *block = arena->newest;
    if (block == NULL || block->capacity - block->used < size) {
        size_t capacity = max_u64(size, BLOCK_BYTES);
        block = mem_resize(NULL, sizeof *block + capacity);
        *block = (struct arena_block){.older = arena->newest, .capacity = capacity};
        arena->newest = block;
    }
    void *memory = block->bytes + block->used;
    block->used += size;
    return memory;
}

struct str arena_copy(struct arena *arena, struct str text) {
    if (text.ptr == NULL)
        return text;
    char *copy = arena_alloc(arena, text.len + 1);
    memcpy(copy, text.ptr, text.len);
    copy[text.len] = '\0';
    return (struct str){copy, text.len};
}

void arena_free(struct arena *arena) {
    while (arena->newest != NULL) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
