/* What the fuzz targets share. A failed CHECK aborts, which libFuzzer reports with the input. */
#pragma once

#include "base/jsonx.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Sizes for the reads that deliver an input. They follow from it, so a failure can be replayed. */
struct cuts {
    uint64_t state;
    uint64_t size_max;
};

static inline struct cuts cuts_for(struct str input) {
    uint64_t hash = UINT64_C(14695981039346656037);
    for (size_t i = 0; i < input.len; i++)
        hash = (hash ^ (unsigned char)input.ptr[i]) * UINT64_C(1099511628211);
    return (struct cuts){hash, UINT64_C(1) << (hash >> 32U) % 8};
}

/* From 1 to `available`. With NULL, all of it. */
static inline size_t cuts_next(struct cuts *cuts, size_t available) {
    if (cuts == NULL)
        return available;
    cuts->state = cuts->state * UINT64_C(6364136223846793005) + 1;
    return min_u64(available, 1 + (cuts->state >> 33U) % cuts->size_max + available / 256);
}

/* Appends a value to an account of what a parser made, so that two accounts can be compared. */
static inline void note(struct buf *account, struct str value) {
    buf_add_bytes(account, &value.len, sizeof value.len);
    buf_add(account, value);
}

static inline void note_number(struct buf *account, uint64_t number) {
    buf_add_bytes(account, &number, sizeof number);
}

static inline bool contains(struct str text, struct str part) {
    return part.len == 0 || memmem(text.ptr, text.len, part.ptr, part.len) != NULL;
}

struct json_size {
    size_t depth; /* Of lists and mappings. */
    size_t values;
};

/* Also checks that every text is UTF-8. */
// NOLINTNEXTLINE(misc-no-recursion)
static inline void measure_json(json_t *value, size_t depth, struct json_size *size) {
    size->values++;
    CHECK(text_is_utf8(jsonx_str(value)));
    if (json_is_array(value) || json_is_object(value))
        size->depth = max_u64(size->depth, depth + 1);
    for (size_t i = 0; i < json_array_size(value); i++)
        measure_json(json_array_get(value, i), depth + 1, size);
    for (void *at = json_object_iter(value); at != NULL; at = json_object_iter_next(value, at))
        measure_json(json_object_iter_value(at), depth + 1, size);
}
