/* heap: a binary min-heap from which any member can be removed. Zero-initialise it.
 *
 * Members embed a `struct heap_node`, and must stay in place while they are in the heap. Those with
 * equal keys come out in the order in which they were added. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct heap_node {
    size_t position; /* In the heap's array, counted from 1. 0 while the node is in no heap. */
};

struct heap {
    struct heap_entry *entries;
    size_t count;
    size_t capacity;
    uint64_t added; /* Numbers the additions, to order equal keys. */
};

/* `node` must be zeroed, or have been removed. */
void heap_add(struct heap *heap, struct heap_node *node, uint64_t key);
/* Harmless for a node that is in no heap. */
void heap_remove(struct heap *heap, struct heap_node *node);
/* The node with the least key, or NULL if the heap is empty. */
struct heap_node *heap_min(const struct heap *heap);
/* That node's key, or UINT64_MAX if the heap is empty. */
uint64_t heap_min_key(const struct heap *heap);
/* Frees no member. */
void heap_free(struct heap *heap);
