#include "request/rope.h"

#include "base/units.h"

/* Below this size, a copy costs less than a piece of its own. */
#define SHARED_BYTES_MIN (4 * KIB)
/* A copied piece leaves room for the bytes that follow it, up to this size in all. */
#define ROOM_BYTES_MIN 192
#define ROOM_BYTES_MAX (16 * KIB)

struct rope_piece {
    struct rope_piece *next;
    struct str bytes;
    struct blob *owner; /* NULL if `bytes` is in `copy`. */
    size_t held_bytes;  /* Its part of the rope's. */
    size_t room;        /* What is free in `copy`, after `bytes`. */
    char copy[];
};

static struct rope_piece *add_piece(struct rope *rope, size_t room) {
    struct rope_piece *piece = mem_resize(NULL, sizeof *piece + room);
    *piece = (struct rope_piece){
        .bytes = {piece->copy, 0}, .held_bytes = sizeof *piece + room, .room = room};
    *(rope->last != NULL ? &rope->last->next : &rope->first) = piece;
    rope->last = piece;
    rope->held_bytes += piece->held_bytes;
    return piece;
}

static void add_copy(struct rope *rope, struct str bytes) {
    struct rope_piece *piece = rope->last;
    if (piece == NULL || piece->room < bytes.len) {
        size_t waiting = piece != NULL && piece->owner == NULL ? rope->len : 0;
        piece =
            add_piece(rope, max_u64(bytes.len, min_u64(ROOM_BYTES_MIN + waiting, ROOM_BYTES_MAX)));
    }
    memcpy((char *)piece->bytes.ptr + piece->bytes.len, bytes.ptr, bytes.len);
    piece->bytes.len += bytes.len;
    piece->room -= bytes.len;
}

static void add_shared(struct rope *rope, struct str bytes, struct blob *owner) {
    struct rope_piece *before = rope->last_shared;
    struct rope_piece *piece = rope->last_shared = add_piece(rope, 0);
    piece->bytes = bytes;
    piece->owner = blob_ref(owner);
    /* A blob stays until its last piece has been taken, so that piece accounts for all of it. */
    piece->held_bytes += owner->size;
    if (before != NULL && before->owner == owner)
        before->held_bytes -= owner->size;
    else
        rope->held_bytes += owner->size;
}

void rope_add(struct rope *rope, struct str bytes, struct blob *owner) {
    if (owner != NULL && bytes.len >= SHARED_BYTES_MIN)
        add_shared(rope, bytes, owner);
    else if (bytes.len > 0)
        add_copy(rope, bytes);
    rope->len += bytes.len;
}

void rope_add_rope(struct rope *rope, const struct rope *other) {
    for (const struct rope_piece *piece = other->first; piece != NULL; piece = piece->next)
        rope_add(rope, piece->bytes, piece->owner);
}

static void drop_first(struct rope *rope) {
    struct rope_piece *piece = rope->first;
    rope->first = piece->next;
    rope->last = rope->last != piece ? rope->last : NULL;
    rope->last_shared = rope->last_shared != piece ? rope->last_shared : NULL;
    rope->held_bytes -= piece->held_bytes;
    blob_unref(piece->owner);
    free(piece);
}

void rope_take(struct rope *rope, size_t count, struct buf *out) {
    CHECK(count <= rope->len);
    rope->len -= count;
    while (count > 0) {
        struct str *bytes = &rope->first->bytes;
        size_t taken = min_u64(count, bytes->len);
        buf_add_bytes(out, bytes->ptr, taken);
        *bytes = str_skip(*bytes, taken);
        count -= taken;
        if (bytes->len == 0)
            drop_first(rope);
    }
}

void rope_free(struct rope *rope) {
    while (rope->first != NULL)
        drop_first(rope);
    rope->len = 0;
}
