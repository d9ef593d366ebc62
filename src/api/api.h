/* api: routes requests, checks their keys, and adapts them to models and to the manager. */
#pragma once

#include "api/keys.h"
#include "model/manager.h"

/* What a listener serves. Bits, since listeners can be shared. */
enum api_surface {
    SURFACE_INFERENCE = 1,
    SURFACE_MANAGEMENT = 2,
    SURFACE_METRICS = 4,
    SURFACE_KEYED_METRICS = 8, /* /metrics on a shared port that is not the metrics address. */
};

/* Filled by the server, which owns all that it points to. */
struct api {
    const struct config *config;
    struct manager *manager;
    struct metrics *metrics;
    struct keys *keys; /* NULL when token authorization is off. */
    void (*refresh_metrics)(void *data);
    void *refresh_data;
};

/* Takes over the duty to answer `request`. `api` is a `struct api`. */
void api_handle(void *api, unsigned surfaces, struct request *request);
