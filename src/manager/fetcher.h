/* fetcher: opens packages off the loop, a few at a time, in the order that they were asked for. */
#pragma once

#include "base/list.h"
#include "manager/registration.h"
#include "model/host.h"

struct fetcher {
    uv_loop_t *loop;
    const struct config *config;
    char *const *environment; /* The environment for installing dependencies. */
    struct list waiting;
    size_t pending; /* Waiting or running. */
    size_t running;
    atomic_bool cancelled; /* Set it to make every fetch end soon. */
};

/* Owned by the caller, who fills the first group of fields and leaves it alone until `done`. */
struct fetch {
    struct registration registration;
    void (*done)(struct fetch *fetch);
    void *data;
    /* If set, this runs off the loop instead of registration_prepare. It sets `error` if it
     * fails. */
    bool (*open)(struct fetch *fetch);

    struct model_spec spec; /* Complete only if `ok` is set. */
    bool ok;
    struct error error;

    struct list link;
    struct fetcher *fetcher;
};

void fetcher_init(struct fetcher *fetcher, const struct model_host *host);
void fetcher_start(struct fetcher *fetcher, struct fetch *fetch);
/* For a fetch that did not become a model: deletes what it made, then calls `done`. */
void fetcher_undo(struct fetch *fetch, void (*done)(struct fetch *fetch));
/* Frees what the fetch holds. Its package must already have been removed or handed to a model. */
void fetch_free(struct fetch *fetch);
