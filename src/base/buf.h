/* buf: an owned, growing run of bytes. Zero-initialise it. */
#pragma once

#include "base/check.h"
#include "base/str.h"

struct buf {
    char *ptr;
    size_t len;
    size_t capacity;
    bool borrowed; /* `ptr` is someone else's memory. Growing moves the contents to the heap. */
};

/* Sets the capacity, which must not be below the length. */
void buf_resize(struct buf *buf, size_t capacity);
/* Moves the contents to `memory`, which the caller keeps valid and frees. */
void buf_borrow(struct buf *buf, char *memory, size_t capacity);
/* Makes room for `extra` more bytes, at least doubling the capacity. */
void buf_grow(struct buf *buf, size_t extra);

/* Returns room for `extra` bytes after the contents. Add what you used to `len`. */
static inline char *buf_reserve(struct buf *buf, size_t extra) {
    if (buf->ptr == NULL || buf->capacity - buf->len < extra)
        buf_grow(buf, extra);
    return buf->ptr + buf->len;
}

static inline void buf_add_bytes(struct buf *buf, const void *bytes, size_t len) {
    if (len == 0)
        return;
    memcpy(buf_reserve(buf, len), bytes, len);
    buf->len += len;
}

static inline void buf_add(struct buf *buf, struct str text) {
    buf_add_bytes(buf, text.ptr, text.len);
}

static inline void buf_add_char(struct buf *buf, char byte) {
    *buf_reserve(buf, 1) = byte;
    buf->len++;
}

/* Valid until the buffer next changes. The view's `ptr` is never NULL. */
static inline struct str buf_str(const struct buf *buf) {
    return (struct str){buf->ptr != NULL ? buf->ptr : "", buf->len};
}

void buf_add_uint(struct buf *buf, uint64_t number);
void buf_format(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
/* Drops the first `count` bytes. */
void buf_consume(struct buf *buf, size_t count);
/* Returns the contents as a C string. The NUL that this adds does not count towards `len`. */
char *buf_cstr(struct buf *buf);
/* Leaves an empty buffer that can be used again. */
void buf_free(struct buf *buf);
