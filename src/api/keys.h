/* keys: token authorization. */
#pragma once

#include "config/config.h"
#include "request/request.h"

#include <uv.h>

/* These are bit flags, so that a route can accept several kinds. */
enum key_kind {
    KEY_NONE = 0,
    KEY_INFERENCE = 1,
    KEY_MANAGEMENT = 2,
    KEY_API = 4,
};

struct keys; /* Opaque. */

/* Reads the keys that the operator supplied, generates the others, and writes the generated ones to
 * the key file. It blocks, so call it at start-up. Returns NULL on failure. */
struct keys *keys_new(uv_loop_t *loop, const struct config *config, struct error *error);
/* Deletes the key file too. Accepts NULL. */
void keys_free(struct keys *keys);

/* Returns the kinds of valid key that the request carries. Sets `*expired` to the kinds whose key
 * it carries but which have expired. */
unsigned keys_presented(const struct keys *keys, const struct request *request, unsigned *expired);
/* Replaces a key, and answers `request` once the new one is in the file. */
void keys_rotate(struct keys *keys, enum key_kind kind, struct request *request);
