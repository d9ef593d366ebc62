/* model: one version of one model. It feeds the scheduler events and carries out its actions. */
#pragma once

#include "base/idmap.h"
#include "base/list.h"
#include "config/model_options.h"
#include "model/host.h"
#include "request/request.h"
#include "sched/sched.h"
#include "store/package.h"

/* What a model is a part of. Such a model stays out of snapshots. */
struct model_owner {
    void (*on_gone)(struct model_owner *owner); /* Its workers and its files are gone. */
};

/* What a registration decided. Every text is owned. */
struct model_spec {
    char *name;
    char *version;
    char *url; /* NULL for a workflow's function. */
    char *handler;
    char *runtime;
    bool handler_overridden;
    bool signed_for_s3;
    bool loaded_at_startup;
    bool translates;           /* Its handler is the built-in one for translation. */
    bool native;               /* Its workers are flambeau-onnx. */
    bool unlisted;             /* A workflow's function, which lists of models leave out. */
    struct model_owner *owner; /* NULL unless it is a workflow's node. */
    struct model_options options;
    struct package package;
};

struct model {
    struct model_spec spec;
    json_t *signature; /* Its tensors, as a worker last described them, or NULL. */

    /* The registry's. */
    bool is_default;
    bool provisional; /* Its registration still waits for its workers. */
    bool needed_for_readiness;

    /* Private to this folder's model*.c files. */
    struct model_host *host;
    struct sched *sched;
    struct model_stats *stats;
    struct idmap requests;
    struct list slots;
    struct list waiters;
    struct list claims;
    uint64_t claims_end_ns; /* NEVER_NS unless claims are keeping it from closing. */
    struct buf deferred;    /* Events raised while another was being handled. */
    bool handling_event;
    uv_idle_t turn;
    uv_timer_t timer;
    uint64_t timer_ns;
    struct template *template; /* NULL while it has no workers. */
    struct list work_link;     /* In the host's `at_work`. */
    uint64_t counted_ns;       /* When `threads` was worked out. */
    uint32_t threads;          /* Each worker's share of the cores, or 0 until it is next needed. */
    uint32_t device_counter;
    int open_handles;
    bool closing;
    void (*on_closed)(struct model *model, void *data);
    void *closed_data;
};

/* The right to submit to a model later, even if it has begun to close by then. */
struct model_claim {
    struct list link;
    struct model *model; /* NULL once it is released, or the model's grace period is over. */
};

enum model_wait_result {
    MODEL_SCALED,
    MODEL_SHORT, /* It has settled with fewer workers than its minimum. */
    MODEL_LOAD_FAILED,
    MODEL_CLOSED,
};

/* `error` is set for the last two results. */
typedef void model_wait_fn(void *data, enum model_wait_result result, const struct error *error);

/* Takes over `spec`, and starts the minimum number of workers. */
struct model *model_new(struct model_host *host, struct model_spec *spec);
/* Finishes the accepted and the claimed requests within `grace_ns`, and stops the workers. Then it
 * calls `on_closed`, which must take over `spec.package` and call model_free. */
void model_close(struct model *model, uint64_t grace_ns,
                 void (*on_closed)(struct model *model, void *data), void *data);
/* For a model that is closing: brings its deadline forward. */
void model_hurry(struct model *model, uint64_t grace_ns);
void model_free(struct model *model);
/* Frees the texts, and not the package. */
void model_spec_free(struct model_spec *spec);

/* Takes over the duty to answer `request`. */
void model_submit(struct model *model, struct request *request, enum sched_lane lane);
/* `claim` must stay where it is until it is released. Releasing twice is harmless. */
void model_claim(struct model *model, struct model_claim *claim);
void model_claim_release(struct model_claim *claim);
void model_scale(struct model *model, uint32_t min_workers, uint32_t max_workers);
/* Calls `done` once, from the loop, when the workers match the latest scaling or one fails. */
void model_wait(struct model *model, model_wait_fn *done, void *data);

/* Whether a request would be run: a worker is ready, or they only sleep. */
bool model_is_ready(const struct model *model);
struct sched_status model_status(const struct model *model);
/* What the management API says of it. Returns a new reference. */
json_t *model_describe(const struct model *model);
/* What `/status` says of it. Returns a new reference. */
json_t *model_report(const struct model *model);
void model_refresh_metrics(const struct model *model);
/* Adds each worker's process id to a list that commas separate. */
void model_list_pids(const struct model *model, struct buf *pids);
