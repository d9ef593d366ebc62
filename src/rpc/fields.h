/* fields: reads and writes single fields of a protobuf message, for the tensors that must not pass
 * through protobuf-c, which copies every value. */
#pragma once

#include "request/rope.h"

enum {
    FIELDS_VARINT_BYTES_MAX = 10
};

struct field {
    uint64_t number;
    struct str whole;
    struct str contents; /* Absent unless the field is one with a length. */
};

/* Takes the next field off `*message`. False at the end, or if what follows is malformed. */
bool fields_next(struct str *message, struct field *field);

static inline size_t fields_varint_size(uint64_t number) {
    return number == 0 ? 1 : (size_t)(70 - __builtin_clzll(number)) / 7;
}

/* Returns the place after the number. */
static inline char *fields_put_varint(char *out, uint64_t number) {
    for (; number >= 0x80; number >>= 7U)
        *out++ = (char)(number | 0x80U);
    *out = (char)number;
    return out + 1;
}

/* Appends the start of a field whose `len` bytes of contents must come next. */
void fields_add_head(struct rope *message, unsigned number, size_t len);
/* Appends a field that has `contents`, and frees those. */
void fields_add_rope(struct rope *message, unsigned number, struct rope *contents);
