/* Shared by the files that make up a model, and by nothing else. */
#pragma once

#include "model/model.h"
#include "model/stats.h"
#include "worker/worker.h"

/* A place for a worker. It keeps its number and its GPU when the process is restarted. */
struct model_slot {
    struct list link;
    struct model *model;
    uint64_t id; /* The scheduler's. */
    int64_t number;
    char *label;
    int gpu;            /* -1 for none. */
    int64_t created_ms; /* Since the epoch. */
    struct metric_series *load_time;

    struct worker *worker; /* NULL between processes. */
    uint64_t spawned_ns;
    bool loaded;
    bool explained; /* This process's end is already in the fields below. */
    bool retired;

    /* How the last process ended. The texts are NULL until one has. */
    enum worker_loss loss;
    bool out_of_memory;
    char *last_cause; /* Safe to show to any client. */
    char *last_error; /* In full. */
    uint32_t restarts;
};

/* model.c. `message` is what the worker sent, for the events that have one. */
void model_step(struct model *model, struct sched_event event, const struct inbox_message *message);
/* Tells whoever waits for workers. */
void model_end_waits(struct model *model, enum model_wait_result result, const struct error *error);

/* model_slots.c: the workers. */
struct model_slot *model_slot_find(const struct model *model, uint64_t id);
void model_slot_spawn(struct model *model, uint64_t id);
void model_slot_kill(struct model_slot *slot, enum sched_cause cause);
void model_slot_release(struct model_slot *slot);

/* model_replies.c: outcomes, worded for clients. */
void model_reply_result(struct request *request, const struct inbox_message *message,
                        uint32_t index);
void model_reply_failure(const struct model *model, struct request *request,
                         const struct sched_action *action, const struct inbox_message *message);
