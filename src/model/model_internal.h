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
    int gpu;          /* -1 for none. With several ranks, the first of its block. */
    uint32_t block;   /* Which run of `parallel_level` devices it has. */
    uint32_t threads; /* What its process was last told, or 0 if it chooses for itself. */
    uint32_t congested_streams;
    int64_t created_ms; /* Since the epoch. */
    struct metric_series *load_time;

    struct worker *worker; /* NULL between processes. */
    uint64_t spawned_ns;
    bool loaded;
    bool proven;    /* Its latest load that has ended was a success. */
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
void model_handle_event(struct model *model, struct sched_event event,
                        const struct inbox_message *message);
/* Tells whoever waits for workers. */
void model_end_waits(struct model *model, enum model_wait_result result, const struct error *error);

/* model_slots.c: the workers. */
struct model_slot *model_slot_find(const struct model *model, uint64_t id);
void model_slot_spawn(struct model *model, uint64_t id, uint64_t replaces);
void model_slot_kill(struct model_slot *slot, enum sched_cause cause);
void model_slot_release(struct model_slot *slot);

/* model_streams.c: streams and sequences. */
void model_stream_chunk(struct model_slot *slot, struct request *request,
                        const struct inbox_message *message, uint32_t index);
/* Lets the worker go on, if this request's client was holding it up. */
void model_stream_release(struct request *request);
/* The scheduler's key for the request's sequence, or 0. Makes up an id if the request lacks one. */
uint64_t model_sequence_join(const struct model *model, struct request *request);
/* Ends the sequences that the handler's results ask to. */
void model_sequences_end(struct model *model, const struct inbox_message *message);

/* model_devices.c: which GPUs a worker gets. */
/* `predecessor` may be NULL. */
void model_devices_assign(struct model_slot *slot, const struct model_slot *predecessor);
/* The `parallel` member of its load command. Returns a new reference. */
json_t *model_devices_describe_ranks(const struct model_slot *slot);

/* model_threads.c: a worker's share of the cores. */
/* 0 if the server leaves that to the worker. */
uint32_t model_threads_share(struct model *model, uint64_t now_ns);
/* Before each batch. Tells the worker if its share has changed. */
void model_threads_update(struct model_slot *slot, uint64_t now_ns);

/* model_replies.c: outcomes, worded for clients. */
void model_reply_result(struct request *request, const struct inbox_message *message,
                        uint32_t index);
void model_reply_failure(const struct model *model, struct request *request,
                         const struct sched_action *action, const struct inbox_message *message);
