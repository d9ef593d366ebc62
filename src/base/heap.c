#include "base/heap.h"

#include "base/mem.h"

#include <stdbool.h>

/* The root is at position 1, and the children of position p are at 2p and 2p + 1. */
struct heap_entry {
    uint64_t key;
    uint64_t number;
    struct heap_node *node;
};

static bool comes_before(const struct heap_entry *a, const struct heap_entry *b) {
    return a->key != b->key ? a->key < b->key : a->number < b->number;
}

static void store(struct heap *heap, size_t position, struct heap_entry entry) {
    heap->entries[position] = entry;
    entry.node->position = position;
}

/* Moves the empty position `hole` up or down to where `entry` belongs, and stores `entry` there. */
static void fill_hole(struct heap *heap, size_t hole, struct heap_entry entry) {
    const struct heap_entry *entries = heap->entries;
    for (; hole > 1 && comes_before(&entry, &entries[hole / 2]); hole /= 2)
        store(heap, hole, entries[hole / 2]);
    while (hole * 2 <= heap->count) {
        size_t child = hole * 2;
        if (child < heap->count && comes_before(&entries[child + 1], &entries[child]))
            child++;
        if (!comes_before(&entries[child], &entry))
            break;
        store(heap, hole, entries[child]);
        hole = child;
    }
    store(heap, hole, entry);
}

void heap_add(struct heap *heap, struct heap_node *node, uint64_t key) {
    CHECK(node->position == 0);
    if (++heap->count >= heap->capacity) {
        heap->capacity = heap->capacity * 2 + 16;
        heap->entries = mem_resize(heap->entries, heap->capacity * sizeof *heap->entries);
    }
    fill_hole(heap, heap->count, (struct heap_entry){key, heap->added++, node});
}

void heap_remove(struct heap *heap, struct heap_node *node) {
    size_t hole = node->position;
    if (hole == 0)
        return;
    CHECK(hole <= heap->count && heap->entries[hole].node == node);
    node->position = 0;
    struct heap_entry last = heap->entries[heap->count--];
    if (last.node != node)
        fill_hole(heap, hole, last);
}

struct heap_node *heap_min(const struct heap *heap) {
    return heap->count > 0 ? heap->entries[1].node : NULL;
}

uint64_t heap_min_key(const struct heap *heap) {
    return heap->count > 0 ? heap->entries[1].key : UINT64_MAX;
}

void heap_free(struct heap *heap) {
    free(heap->entries);
    *heap = (struct heap){0};
}
