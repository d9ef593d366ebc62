/* The scheduler's state, shared by its parts and by nothing else. */
#pragma once

#include "base/idmap.h"
#include "base/list.h"
#include "base/units.h"
#include "sched/sched.h"

/* What is left of the one response timeout that the retries of a failed batch share. */
struct retry_budget {
    uint64_t remaining_ns;
    uint32_t members;
};

struct job {
    struct list link;     /* In a waiting list, or in a batch. */
    struct list age_link; /* In `by_age` until it has its outcome. */
    uint64_t id;
    uint64_t arrived_ns;
    enum sched_lane lane;
    uint32_t attempts; /* Those that failed. */
    struct retry_budget *budget;
    bool waiting;
    bool settled; /* It has its outcome, and only keeps its place in a batch. */
};

struct batch {
    struct list link;
    struct list jobs;
    uint32_t size;
    bool retry;
    uint64_t timeout_ns;
};

struct slot {
    struct list link;
    uint64_t id;
    enum sched_worker_state state; /* STOPPING here means killed. */
    uint64_t since_ns;             /* When it entered that state. */

    struct list batches; /* Written and not answered. Only the first has begun. */
    uint32_t batch_count;
    uint64_t began_ns;
    uint64_t turn; /* Lower for the worker whose last batch is older. */

    bool loaded;           /* Its current process has loaded the model. */
    bool worked;           /* ... and was given a batch. */
    uint32_t quick_deaths; /* In a row, which sets the back-off. */
    uint32_t failed_loads; /* In a row. */
    uint64_t give_up_ns;   /* NEVER_NS unless it is down. */
    uint64_t restart_ns;   /* While WAITING. */
    uint64_t retire_by_ns; /* NEVER_NS unless it was scaled away. */
};

struct sched {
    struct sched_limits limits;
    uint64_t now_ns;

    struct idmap jobs; /* Those without an outcome. */
    struct list by_age;
    struct list queue;
    struct list retries; /* Run before the queue, each alone. */
    size_t waiting_count;

    struct list slots; /* Oldest first. */
    uint64_t last_slot_id;
    uint64_t last_turn;
    uint32_t target;
    uint64_t drain_by_ns; /* NEVER_NS unless the target is 0. */
    bool closing;

    uint32_t fast_streak;   /* Batches in a row that were fast enough to write ahead. */
    uint16_t retry_history; /* A bit for each recent outcome, set for a lone retry that failed. */
    uint64_t retry_failed_ns;

    struct sched_action *actions;
    size_t action_count;
    size_t action_next;
    size_t action_capacity;
};

static inline bool slot_retiring(const struct slot *slot) {
    return slot->retire_by_ns != NEVER_NS;
}

void actions_add(struct sched *sched, struct sched_action action);

/* jobs.c: the life of a request. */
void jobs_admit(struct sched *sched, uint64_t id, enum sched_lane lane);
/* Makes a job wait in front of `place`, or takes it out of its waiting list. */
void jobs_wait(struct sched *sched, struct job *job, struct list *place);
void jobs_stop_waiting(struct sched *sched, struct job *job);
/* Gives a job its outcome. A waiting job is freed; one in a batch stays until jobs_free. */
void jobs_settle(struct sched *sched, struct job *job, struct sched_action outcome);
void jobs_fail(struct sched *sched, struct job *job, enum sched_cause cause, uint64_t worker);
void jobs_fail_waiting(struct sched *sched, enum sched_cause cause);
/* Fails the requests that arrived at or before `arrived_ns`. */
void jobs_fail_older(struct sched *sched, uint64_t arrived_ns, enum sched_cause cause);
void jobs_free(struct job *job);

/* dispatch.c: which requests go to which worker. */
void dispatch_run(struct sched *sched);
bool dispatch_has_idle_worker(const struct sched *sched);
uint64_t dispatch_wakeup_ns(const struct sched *sched);
void dispatch_note_duration(struct sched *sched, uint64_t duration_ns);

/* batches.c: how a batch ends, and the second attempt. All act on a worker's oldest batch. */
void batches_answer(struct sched *sched, struct slot *slot);
/* Retries or fails its members. The emptied batch stays, since the worker may yet answer it. */
void batches_lose(struct sched *sched, struct slot *slot, enum sched_cause cause);
void batches_pop(struct sched *sched, struct slot *slot);
/* For a dead worker: loses the batch that had begun, and queues the others again. */
void batches_recover(struct sched *sched, struct slot *slot);
/* Whether any client still waits for something that the worker holds. */
bool batches_awaited(const struct slot *slot);

/* fleet.c: the life of a worker. */
struct slot *fleet_find(const struct sched *sched, uint64_t id);
void fleet_scale(struct sched *sched, uint32_t min_workers, uint32_t max_workers);
void fleet_loaded(struct sched *sched, struct slot *slot);
void fleet_exited(struct sched *sched, struct slot *slot);
/* Applies the workers' timers and moves their number towards the target. */
void fleet_tend(struct sched *sched);
/* Whether a request that waits has any prospect of running. */
bool fleet_can_serve(const struct sched *sched);
uint32_t fleet_active_count(const struct sched *sched);
uint64_t fleet_wakeup_ns(const struct sched *sched);
