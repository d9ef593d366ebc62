#include "sched/sched.h"

#include "base/mem.h"
#include "sched/internal.h"

struct sched *sched_new(const struct sched_limits *limits) {
    CHECK(limits->batch_size > 0 && limits->max_attempts > 0);
    struct sched *sched = mem_zeroed(sizeof *sched);
    sched->limits = *limits;
    sched->drain_by_ns = NEVER_NS;
    list_init(&sched->by_age);
    list_init(&sched->queue);
    list_init(&sched->retries);
    list_init(&sched->slots);
    return sched;
}

void sched_free(struct sched *sched) {
    if (sched == NULL)
        return;
    jobs_fail_older(sched, NEVER_NS, SCHED_CAUSE_CANCELLED);
    for (struct list *link; (link = list_pop(&sched->slots)) != NULL;) {
        struct slot *slot = CONTAINER_OF(link, struct slot, link);
        while (slot->batch_count > 0)
            batches_pop(sched, slot);
        free(slot);
    }
    idmap_free(&sched->jobs);
    free(sched->actions);
    free(sched);
}

void actions_add(struct sched *sched, struct sched_action action) {
    if (sched->action_count == sched->action_capacity) {
        sched->action_capacity = sched->action_capacity * 2 + 16;
        sched->actions = mem_resize(sched->actions, sched->action_capacity * sizeof action);
    }
    sched->actions[sched->action_count++] = action;
}

bool sched_next_action(struct sched *sched, struct sched_action *action) {
    if (sched->action_next == sched->action_count)
        return false;
    *action = sched->actions[sched->action_next++];
    return true;
}

static void expire_requests(struct sched *sched) {
    uint64_t timeout_ns = sched->limits.client_timeout_ns;
    if (timeout_ns > 0 && sched->now_ns >= timeout_ns)
        jobs_fail_older(sched, sched->now_ns - timeout_ns, SCHED_CAUSE_CLIENT_TIMEOUT);
    if (sched->now_ns >= sched->drain_by_ns)
        jobs_fail_older(sched, NEVER_NS, SCHED_CAUSE_DRAIN_TIMEOUT);
}

/* Dispatching waits for this, so that requests that arrive together share a batch. */
static void tick(struct sched *sched) {
    expire_requests(sched);
    fleet_tend(sched);
    dispatch_run(sched);
    if (sched->target == 0)
        fleet_tend(sched); /* Dispatching can fail the last request that held the workers. */
}

static bool queue_has_room(struct sched *sched) {
    if (sched->waiting_count < sched->limits.queue_size)
        return true;
    tick(sched);
    /* A worker that is still idle is gathering a batch, which may be larger than the queue. */
    return sched->waiting_count < sched->limits.queue_size || dispatch_has_idle_worker(sched);
}

static void submit(struct sched *sched, const struct sched_event *event) {
    struct sched_action refusal = {.kind = SCHED_FAIL, .request = event->request};
    if (sched->target == 0 || !fleet_can_serve(sched)) {
        refusal.cause = SCHED_CAUSE_NO_WORKER;
        actions_add(sched, refusal);
    } else if (!queue_has_room(sched)) {
        refusal.cause = SCHED_CAUSE_QUEUE_FULL;
        actions_add(sched, refusal);
    } else {
        jobs_admit(sched, event->request, event->lane);
    }
}

static void cancel(struct sched *sched, uint64_t id) {
    struct job *job = idmap_get(&sched->jobs, id);
    if (job != NULL)
        jobs_fail(sched, job, SCHED_CAUSE_CANCELLED, 0);
}

static void close_within(struct sched *sched, uint64_t grace_ns) {
    /* A second close may only bring the deadline forward. */
    uint64_t deadline_ns = sched->now_ns + grace_ns;
    sched->drain_by_ns = sched->closing ? min_u64(sched->drain_by_ns, deadline_ns) : deadline_ns;
    sched->target = 0;
    sched->closing = true;
}

void sched_step(struct sched *sched, uint64_t now_ns, const struct sched_event *event) {
    CHECK(now_ns >= sched->now_ns && sched->action_next == sched->action_count);
    sched->now_ns = now_ns;
    sched->action_count = 0;
    sched->action_next = 0;
    switch (event->kind) {
    case SCHED_TICK:
        tick(sched);
        break;
    case SCHED_SUBMIT:
        submit(sched, event);
        break;
    case SCHED_CANCEL:
        cancel(sched, event->request);
        break;
    case SCHED_SCALE:
        if (!sched->closing)
            fleet_scale(sched, event->min_workers, event->max_workers);
        break;
    case SCHED_CLOSE:
        close_within(sched, event->duration_ns);
        break;
    case SCHED_LOADED:
        fleet_loaded(sched, fleet_find(sched, event->worker));
        break;
    case SCHED_BATCH_DONE:
        dispatch_note_duration(sched, event->duration_ns);
        batches_answer(sched, fleet_find(sched, event->worker));
        break;
    case SCHED_BATCH_FAILED:
        batches_lose(sched, fleet_find(sched, event->worker), SCHED_CAUSE_HANDLER);
        batches_pop(sched, fleet_find(sched, event->worker));
        break;
    case SCHED_EXITED:
        fleet_exited(sched, fleet_find(sched, event->worker));
        break;
    }
}

uint64_t sched_wakeup_ns(const struct sched *sched) {
    uint64_t wakeup_ns = min_u64(fleet_wakeup_ns(sched), dispatch_wakeup_ns(sched));
    if (list_empty(&sched->by_age))
        return wakeup_ns;
    const struct job *oldest = CONTAINER_OF(sched->by_age.next, struct job, age_link);
    if (sched->limits.client_timeout_ns > 0)
        wakeup_ns = min_u64(wakeup_ns, oldest->arrived_ns + sched->limits.client_timeout_ns);
    return min_u64(wakeup_ns, sched->drain_by_ns);
}

static enum sched_worker_state shown_state(const struct slot *slot) {
    return slot_retiring(slot) ? SCHED_WORKER_STOPPING : slot->state;
}

struct sched_status sched_status(const struct sched *sched) {
    struct sched_status status = {.queued = sched->waiting_count, .pending = sched->jobs.count};
    LIST_EACH (link, &sched->slots) {
        status.workers[shown_state(CONTAINER_OF(link, struct slot, link))]++;
        status.surplus++;
    }
    status.surplus -= (uint32_t)min_u64(sched->target, fleet_active_count(sched));
    status.closed = sched->closing && status.pending == 0 && list_empty(&sched->slots);
    return status;
}

enum sched_worker_state sched_worker_state(const struct sched *sched, uint64_t worker) {
    return shown_state(fleet_find(sched, worker));
}
