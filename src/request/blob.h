/* blob: a reference-counted buffer, which lets a large answer go from a worker to a client without
 * a copy. */
#pragma once

#include "base/mem.h"

struct blob {
    size_t refs;
    size_t size;
    char *bytes;
    /* If the bytes belong to someone else, this is called in place of freeing the blob. */
    void (*on_released)(struct blob *blob);
};

/* The bytes are uninitialised, and the caller holds the one reference. */
static inline struct blob *blob_new(size_t size) {
    struct blob *blob = mem_resize(NULL, sizeof *blob + size);
    *blob = (struct blob){.refs = 1, .size = size, .bytes = (char *)(blob + 1)};
    return blob;
}

static inline struct blob *blob_ref(struct blob *blob) {
    blob->refs++;
    return blob;
}

/* Accepts NULL. */
static inline void blob_unref(struct blob *blob) {
    if (blob == NULL || --blob->refs > 0)
        return;
    if (blob->on_released != NULL)
        blob->on_released(blob);
    else
        free(blob);
}
