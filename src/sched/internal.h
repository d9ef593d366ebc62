/* The scheduler's state, shared by its parts and by nothing else. */
#pragma once

#include "base/idmap.h"
#include "base/list.h"
#include "base/units.h"
#include "sched/queue.h"
#include "sched/sched.h"

/* The `retire_by_ns` of a worker that nobody ordered away. It may take as long as its work does. */
#define WHEN_DONE_NS (NEVER_NS - 1)

/* What is left of the one response timeout that the retries of a failed batch share. */
struct retry_budget {
    uint64_t remaining_ns;
    uint32_t members;
};

/* Requests that must run in order, on the worker that holds their state. */
struct sequence {
    struct list link;
    uint64_t key;
    struct slot *slot; /* NULL until it has a worker. */
    uint32_t jobs;     /* Without an outcome. */
    uint32_t waiting;
    uint64_t opened_ns;
    uint64_t idle_since_ns;
    uint64_t mark; /* The last picker that has met it. */
    bool begun;    /* Its worker has state for it. */
    bool ending;
    bool told; /* Its latest request failed with the worker, so its client knows. */
    bool lost; /* Kept only to tell its next request. */
};

struct job {
    struct queue_entry entry;
    struct list link;     /* In a batch. */
    struct list age_link; /* In `by_age` until it has its outcome. */
    uint64_t id;
    uint64_t arrived_ns;
    enum sched_lane lane;
    uint32_t attempts; /* Those that failed. */
    struct retry_budget *budget;
    struct sequence *sequence; /* Until it has its outcome. */
    struct batch *batch;
    struct slot *holds_up; /* The worker that waits for its client, or NULL. */
    struct list hold_link;
    uint64_t held_since_ns;
    uint64_t held_ns; /* Before that, in all. */
    bool streamed;    /* The client has part of its answer, so it cannot run again. */
    bool isolate;     /* Its retry needs a worker to itself. */
    bool settled;     /* It has its outcome, and only keeps its place in a batch. */
};

struct batch {
    struct list link;
    struct list jobs;
    struct slot *slot;
    uint32_t size;
    bool retry;
    bool isolated;
    bool overdue;      /* In async mode: it has timed out once, and its requests are cancelled. */
    uint64_t began_ns; /* Or when it last streamed. */
    uint64_t timeout_ns;
};

struct slot {
    struct list link;
    uint64_t id;
    enum sched_worker_state state; /* STOPPING here means killed. */
    uint64_t since_ns;             /* When it entered that state. */

    struct list batches; /* Unanswered. Only the first has begun, unless in async mode. */
    uint32_t batch_count;
    uint32_t sequence_count;
    struct list holders; /* The streams whose clients it waits for. */
    uint64_t paused_ns;
    uint64_t batch_number; /* Lower for the worker whose last batch is older. */

    bool optional;     /* Nobody ordered it, and it has yet to load. If it fails, it goes. */
    uint64_t replaces; /* The worker that retires once this one has loaded, or 0. */
    uint64_t served;   /* Requests that its current process was given. */

    bool loaded;           /* Its current process has loaded the model. */
    bool worked;           /* ... and was given a batch. */
    uint32_t quick_deaths; /* In a row, which sets the back-off. */
    uint32_t failed_loads; /* In a row. */
    uint64_t give_up_ns;   /* NEVER_NS unless it is down. */
    uint64_t restart_ns;   /* While WAITING. */
    uint64_t retire_by_ns; /* NEVER_NS unless it was scaled away. */
};

struct scaling_state {
    uint32_t min_workers;
    uint32_t max_workers;

    /* Summed over the current window. */
    uint64_t window_began_ns;
    uint64_t waited_ns;
    uint64_t busy_ns;
    uint64_t dispatched;

    uint64_t calm_since_ns;
    uint64_t calm_ns;
    uint64_t regret_until_ns; /* Growing before this means that the last worker went too soon. */
    uint32_t failures;        /* Optional workers in a row that did not load. */
    uint64_t retry_ns;        /* None is started before this. */
    uint64_t active_ns;       /* When a worker last loaded, or the bounds were set. */
    bool asleep;
};

struct sched {
    struct sched_limits limits;
    uint64_t now_ns;

    struct idmap jobs; /* Those without an outcome. */
    struct list by_age;
    struct queue queue;
    uint64_t retry_worker;    /* The last to lose a batch, which is kept free for the retries. */
    uint64_t gather_until_ns; /* When the first batch that a worker is waiting to fill is due. */

    struct idmap sequences_by_key;
    struct list sequences;
    uint64_t last_mark;

    struct list slots; /* Oldest first. */
    uint64_t last_slot_id;
    uint64_t last_batch_number;
    uint32_t target;
    uint64_t drain_by_ns; /* NEVER_NS unless the target is 0. */
    bool closing;
    struct scaling_state scaling;

    uint32_t fast_streak;   /* Batches in a row that were fast enough to write ahead. */
    uint16_t retry_history; /* A bit for each recent outcome, set for a lone retry that failed. */
    uint64_t retry_failed_ns;
    uint64_t settled_ns;  /* When a request last had its outcome. */
    uint64_t last_gap_ns; /* From an outcome to the latest arrival. */

    struct sched_action *actions;
    size_t action_count;
    size_t action_next;
    size_t action_capacity;
};

static inline bool slot_retiring(const struct slot *slot) {
    return slot->retire_by_ns != NEVER_NS;
}

static inline bool slot_paused(const struct slot *slot) {
    return !list_empty(&slot->holders);
}

static inline struct batch *batch_of(struct list *link) {
    return CONTAINER_OF(link, struct batch, link);
}

/* Gives NULL for NULL. */
static inline struct job *job_of(struct queue_entry *entry) {
    return entry != NULL ? CONTAINER_OF(entry, struct job, entry) : NULL;
}

void actions_add(struct sched *sched, struct sched_action action);

/* jobs.c: the life of a request. */
void jobs_admit(struct sched *sched, uint64_t id, enum sched_lane lane, struct sequence *sequence);
/* These two put a job into the queue and take it out, and keep its sequence's count right. */
void jobs_wait(struct sched *sched, struct job *job, enum queue_place place);
void jobs_stop_waiting(struct sched *sched, struct job *job);
/* Gives a job its outcome. A waiting job is freed; one in a batch stays until jobs_free. */
void jobs_settle(struct sched *sched, struct job *job, struct sched_action outcome);
void jobs_fail(struct sched *sched, struct job *job, enum sched_cause cause, uint64_t worker);
void jobs_fail_waiting(struct sched *sched, enum sched_cause cause);
/* Fails the running requests as well as the waiting ones. */
void jobs_fail_all(struct sched *sched, enum sched_cause cause);
/* Fails the requests whose deadline has come. */
void jobs_fail_expired(struct sched *sched);
void jobs_free(struct job *job);

/* picker.c: walks the queue for the requests that may join one batch of one worker. */
struct picker {
    const struct slot *slot;
    struct queue_entry *next;
    uint64_t mark;
    enum sched_lane lane;
    uint32_t size; /* Of the batch so far. */
    bool blocked;  /* A request of another lane is next, so waiting would not fill the batch. */
};

/* `members` are the `size` requests that the batch already has. */
struct picker picker_start(struct sched *sched, const struct slot *slot, const struct list *members,
                           uint32_t size);
/* The result stays in the queue, and the caller may take it out. NULL at the end. */
struct job *picker_next(const struct sched *sched, struct picker *picker);

/* dispatch.c: which requests go to which worker, and when. */
void dispatch_run(struct sched *sched);
/* Sends the next step of continuous batching: the `size` survivors, and whatever fits beside them.
 */
void dispatch_step(struct sched *sched, struct slot *slot, struct list *survivors, uint32_t size);
/* The workers that would start on a request now. */
uint32_t dispatch_free_workers(const struct sched *sched);
void dispatch_note_duration(struct sched *sched, uint64_t duration_ns);

/* holds.c: streams whose clients hold their worker up. Its timeouts stand still meanwhile. */
void holds_begin(const struct sched *sched, struct job *job);
/* Harmless for a job that holds nothing up. */
void holds_end(const struct sched *sched, struct job *job);
/* When the first of a worker's holders must give way to other requests. */
uint64_t holds_deadline_ns(const struct sched *sched, const struct slot *slot);
void holds_expire(struct sched *sched, struct slot *slot);

/* sequences.c: the life of a sequence. */
struct sequence *sequences_open(struct sched *sched, uint64_t key);
/* Ends those that are over, and finds a worker for those that are new. */
void sequences_tend(struct sched *sched);
/* Their state went with the worker, so the next that each client hears is a failure. */
void sequences_lose(struct sched *sched, struct slot *slot);
uint64_t sequences_wakeup_ns(const struct sched *sched);
void sequences_free(struct sched *sched);

/* batches.c: how a batch ends, and the second attempt. */
struct batch *batches_at(const struct slot *slot, uint32_t position);
void batches_stream(struct sched *sched, struct batch *batch, const struct sched_event *event);
void batches_answer(struct sched *sched, struct batch *batch, const struct sched_event *event);
/* Retries or fails its members. The emptied batch stays, since the worker may yet answer it. */
void batches_lose(struct sched *sched, struct batch *batch, enum sched_cause cause);
/* For an async batch that timed out: fails its members, and leaves the worker running. */
void batches_give_up(struct sched *sched, struct batch *batch);
void batches_remove(struct sched *sched, struct batch *batch);
/* For a dead worker: loses what had begun, and queues the rest again. */
void batches_recover(struct sched *sched, struct slot *slot);
/* Whether any client still waits for something that the worker holds. */
bool batches_awaited(const struct slot *slot);

/* fleet.c: the life of a worker. */
struct slot *fleet_find(const struct sched *sched, uint64_t id);
/* Starts a worker, whatever the target. */
void fleet_add(struct sched *sched, bool optional, uint64_t replaces);
void fleet_scale(struct sched *sched, uint32_t min_workers, uint32_t max_workers);
void fleet_loaded(struct sched *sched, struct slot *slot);
void fleet_exited(struct sched *sched, struct slot *slot);
/* Applies the workers' timers and moves their number towards the target. */
void fleet_tend(struct sched *sched);
/* Whether a request that waits has any prospect of running. */
bool fleet_can_serve(const struct sched *sched);
/* Those that count towards the target. */
uint32_t fleet_active_count(const struct sched *sched);
uint64_t fleet_wakeup_ns(const struct sched *sched);

/* scaling.c: changes to the target, and replacements, that nobody orders. */
void scaling_reset(struct sched *sched, uint32_t min_workers, uint32_t max_workers);
/* Accounts for the time since the last event, during which nothing changed. */
void scaling_measure(struct sched *sched, uint64_t elapsed_ns);
void scaling_tend(struct sched *sched);
/* For a request that has arrived. */
void scaling_wake(struct sched *sched);
void scaling_loaded(struct sched *sched, struct slot *slot);
void scaling_load_failed(struct sched *sched, const struct slot *slot);
uint64_t scaling_wakeup_ns(const struct sched *sched);
