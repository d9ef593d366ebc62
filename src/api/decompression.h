/* decompression: replaces a body that has a Content-Encoding with its plain bytes, off the loop.
 *
 * The request has not been accepted yet, so no model knows of it. Once its body is plain, its route
 * is called as if the client had sent it that way. */
#pragma once

#include "base/list.h"
#include "model/model.h"

struct call;

/* The bodies that are being decompressed, and those that wait for a thread. */
struct decompressions {
    size_t running;
    struct list waiting;
};

static inline void decompressions_init(struct decompressions *decompressions) {
    decompressions->running = 0;
    list_init(&decompressions->waiting);
}

/* Whether the request has a body that its client says is compressed. Ask this first: it is cheap,
 * and nearly always false. */
bool decompression_is_possible(const struct call *call);
/* Whether to decompress such a body for `model`, which may be NULL. */
bool decompression_is_wanted(const struct call *call, const struct model *model);
/* As a route_fn. The route must not have changed the request yet, because it is called again. */
bool decompression_start(const struct call *call, struct error *error);
