#include "base/buf.h"

#include "base/mem.h"
#include "base/units.h"

static void move(struct buf *buf, struct buf to) {
    to.len = buf->len;
    memcpy(to.ptr, buf_str(buf).ptr, buf->len);
    buf_free(buf);
    *buf = to;
}

void buf_resize(struct buf *buf, size_t capacity) {
    if (buf->borrowed)
        move(buf, (struct buf){.ptr = mem_resize(NULL, capacity)});
    else
        buf->ptr = mem_resize(buf->ptr, capacity);
    buf->capacity = capacity;
}

void buf_borrow(struct buf *buf, char *memory, size_t capacity) {
    move(buf, (struct buf){.ptr = memory, .capacity = capacity, .borrowed = true});
}

void buf_grow(struct buf *buf, size_t extra) {
    CHECK(extra < SIZE_MAX / 4);
    buf_resize(buf, max_u64(max_u64(buf->len + extra, buf->capacity * 2), 256));
}

void buf_add_uint(struct buf *buf, uint64_t number) {
    char digits[20];
    size_t start = sizeof digits;
    do {
        digits[--start] = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    buf_add_bytes(buf, digits + start, sizeof digits - start);
}

void buf_format(struct buf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = mem_vformat(format, args);
    va_end(args);
    buf_add(buf, str_of(text));
    free(text);
}

void buf_consume(struct buf *buf, size_t count) {
    CHECK(count <= buf->len);
    buf->len -= count;
    if (count > 0 && buf->len > 0)
        memmove(buf->ptr, buf->ptr + count, buf->len);
}

char *buf_cstr(struct buf *buf) {
    *buf_reserve(buf, 1) = '\0';
    return buf->ptr;
}

void buf_free(struct buf *buf) {
    if (!buf->borrowed)
        free(buf->ptr);
    *buf = (struct buf){0};
}
