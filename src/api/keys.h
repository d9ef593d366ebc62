/* keys: token authorization. */
#pragma once

#include "config/config.h"
#include "request/request.h"

#include <uv.h>

/* Bits, so that a route can accept several. */
enum key_kind {
    KEY_NONE = 0,
    KEY_INFERENCE = 1,
    KEY_MANAGEMENT = 2,
    KEY_API = 4,
};

struct keys; /* Opaque. */

/* Takes the operator's keys, makes the others, and writes those to key_file.json. It blocks, so
 * call it at start-up. Returns NULL on failure. */
struct keys *keys_new(uv_loop_t *loop, const struct config *config, struct error *error);
/* Deletes the key file too. Accepts NULL. */
void keys_free(struct keys *keys);

/* The kinds whose key the request bears. `*expired` gets those whose key it bears too late. */
unsigned keys_presented(const struct keys *keys, const struct request *request, unsigned *expired);
/* Replaces a key, and answers `request` once the new one is in the file. */
void keys_rotate(struct keys *keys, enum key_kind kind, struct request *request);
