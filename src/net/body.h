/* body: takes in a request's body within the limits, for every version of HTTP. No I/O. */
#pragma once

#include "request/request.h"

enum {
    /* Bodies up to this size are accepted even when the memory budget is used up, so that health
     * probes still work. */
    BODY_SMALL_BYTES = 16 * 1024,
};

/* Makes room for a body of `size` bytes, in a buffer of `capacity` bytes, and charges the buffer to
 * the request's budget. */
bool body_reserve(struct request *request, uint64_t size, uint64_t capacity, uint64_t bytes_max,
                  struct error *error);
bool body_check_size(uint64_t size, uint64_t bytes_max, struct error *error);
/* Appends `bytes`. The budget is charged as the body arrives, not for its announced size. Fails if
 * the body would exceed `bytes_max`. */
bool body_add(struct request *request, struct str bytes, uint64_t bytes_max, struct error *error);
/* The same, for a body that is known to have `total` bytes. */
bool body_add_of(struct request *request, struct str bytes, uint64_t total, struct error *error);
/* Call this once the body is complete. It makes the handler's parameters, and adds a Content-Length
 * header if the client sent none. */
void body_finish(struct request *request, bool has_length);
