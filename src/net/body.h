/* body: takes in a request's body within the limits, for every version of HTTP. No I/O. */
#pragma once

#include "request/request.h"

enum {
    /* Bodies up to this size are taken even when the budget is spent, so that probes still work. */
    BODY_SMALL_BYTES = 16 * 1024,
};

/* Makes room for a body of `size` bytes, in a buffer of `capacity`, and charges for it. */
bool body_reserve(struct request *request, uint64_t size, uint64_t capacity, uint64_t bytes_max,
                  struct error *error);
bool body_check_size(uint64_t size, uint64_t bytes_max, struct error *error);
/* Appends `bytes`, and charges only for what has come. The body will not exceed `bytes_max`. */
bool body_add(struct request *request, struct str bytes, uint64_t bytes_max, struct error *error);
/* For a whole body: makes the handler's parameters, and adds a length if the client gave none. */
void body_finish(struct request *request, bool has_length);
