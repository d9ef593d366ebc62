/* inflater: decompresses gzip or deflate data in steps, so that its caller can bound the memory.
 * No I/O. It may be used from any one thread at a time. */
#pragma once

#include "base/buf.h"

enum inflater_format {
    INFLATER_GZIP,    /* One member, or several in a row. */
    INFLATER_DEFLATE, /* With zlib's wrapper, as HTTP defines it, or bare, as some clients send. */
};

enum inflater_status {
    INFLATER_DONE,
    INFLATER_FULL, /* Call again, with more room. */
    INFLATER_DAMAGED,
};

struct inflater; /* Opaque. */

/* `input` must be below 4 GiB, and outlive the inflater. */
struct inflater *inflater_new(enum inflater_format format, struct str input);
/* Accepts NULL. */
void inflater_free(struct inflater *inflater);
/* Appends to `out` up to its capacity, which must be above its length and below 4 GiB. For
 * INFLATER_DAMAGED, sets `*fault` to a static text. */
enum inflater_status inflater_step(struct inflater *inflater, struct buf *out, const char **fault);
