/* blob: a reference-counted buffer, which lets a large answer go from a worker to a client without
 * a copy. */
#pragma once

#include "base/mem.h"

struct blob {
    size_t refs;
    size_t size;
    char bytes[];
};

/* The bytes are uninitialised, and the caller holds the one reference. */
static inline struct blob *blob_new(size_t size) {
    struct blob *blob = mem_resize(NULL, sizeof *blob + size);
    blob->refs = 1;
    blob->size = size;
    return blob;
}

static inline struct blob *blob_ref(struct blob *blob) {
    blob->refs++;
    return blob;
}

/* Accepts NULL. */
static inline void blob_unref(struct blob *blob) {
    if (blob != NULL && --blob->refs == 0)
        free(blob);
}
