#include "base/mem.h"
#include "sched/internal.h"

/* A worker that finds its next batch already in the socket never sleeps, which triples the rate of
 * a fast handler. But work written ahead cannot be cancelled or given to another worker, so only a
 * handler that has proved to be fast gets any. */
#define FAST_BATCH_NS (500 * NS_PER_US)
#define FAST_STREAK 100
#define OVERRUN_NS NS_PER_MS
#define BATCHES_WRITTEN_MAX 32

void dispatch_note_duration(struct sched *sched, uint64_t duration_ns) {
    if (duration_ns > FAST_BATCH_NS)
        sched->fast_streak = 0;
    else if (sched->fast_streak < FAST_STREAK)
        sched->fast_streak++;
}

static bool takes_work(const struct sched *sched, const struct slot *slot) {
    if (slot->state != SCHED_WORKER_READY || slot_retiring(slot))
        return false;
    if (slot->batch_count == 0)
        return true;
    return sched->fast_streak == FAST_STREAK && slot->batch_count < BATCHES_WRITTEN_MAX &&
           sched->now_ns - slot->began_ns < OVERRUN_NS &&
           !CONTAINER_OF(slot->batches.next, struct batch, link)->retry;
}

/* The least busy worker that takes work; among equals they take turns. */
static struct slot *pick_worker(const struct sched *sched) {
    struct slot *best = NULL;
    LIST_EACH (link, &sched->slots) {
        struct slot *slot = CONTAINER_OF(link, struct slot, link);
        if (takes_work(sched, slot) &&
            (best == NULL || slot->batch_count < best->batch_count ||
             (slot->batch_count == best->batch_count && slot->turn < best->turn)))
            best = slot;
    }
    return best;
}

bool dispatch_has_idle_worker(const struct sched *sched) {
    const struct slot *slot = pick_worker(sched);
    return slot != NULL && slot->batch_count == 0;
}

static struct job *first_job(const struct list *list) {
    return CONTAINER_OF(list->next, struct job, link);
}

/* How many requests to take from the queue now, which may be none. */
static uint32_t batch_size_due(const struct sched *sched, bool idle) {
    const struct job *first = first_job(&sched->queue);
    if (first->lane == SCHED_LANE_ALONE)
        return idle ? 1 : 0;
    uint32_t size = 0;
    LIST_EACH (link, &sched->queue) {
        if (CONTAINER_OF(link, struct job, link)->lane != first->lane)
            return idle ? size : 0;
        if (++size == sched->limits.batch_size)
            return size;
    }
    /* A draining model gets no more requests, so there is nothing to wait for. */
    bool waited =
        sched->target == 0 || sched->now_ns - first->arrived_ns >= sched->limits.batch_delay_ns;
    return idle && waited ? size : 0;
}

static void send_batch(struct sched *sched, struct slot *slot, struct list *source, uint32_t size,
                       uint64_t timeout_ns) {
    struct batch *batch = mem_resize(NULL, sizeof *batch);
    *batch =
        (struct batch){.size = size, .retry = source == &sched->retries, .timeout_ns = timeout_ns};
    list_init(&batch->jobs);
    for (uint32_t i = 0; i < size; i++) {
        struct job *job = first_job(source);
        jobs_stop_waiting(sched, job);
        list_append(&batch->jobs, &job->link);
        actions_add(sched, (struct sched_action){.kind = SCHED_DISPATCH,
                                                 .request = job->id,
                                                 .worker = slot->id,
                                                 .index = i,
                                                 .count = size});
    }
    list_append(&slot->batches, &batch->link);
    if (slot->batch_count++ == 0)
        slot->began_ns = sched->now_ns;
    slot->turn = ++sched->last_turn;
    slot->worked = true;
}

/* A retry may use half of what is left, so that one which hangs leaves time for its mates. */
static void send_retry(struct sched *sched, struct slot *slot) {
    struct job *job = first_job(&sched->retries);
    uint64_t timeout_ns = job->budget->remaining_ns / (job->budget->members > 1 ? 2 : 1);
    if (timeout_ns < NS_PER_MS)
        jobs_fail(sched, job, SCHED_CAUSE_RESPONSE_TIMEOUT, 0);
    else
        send_batch(sched, slot, &sched->retries, 1, timeout_ns);
}

void dispatch_run(struct sched *sched) {
    while (sched->waiting_count > 0) {
        struct slot *slot = pick_worker(sched);
        if (slot == NULL)
            return;
        bool idle = slot->batch_count == 0;
        if (!list_empty(&sched->retries)) {
            if (!idle)
                return;
            send_retry(sched, slot);
            continue;
        }
        uint32_t size = batch_size_due(sched, idle);
        if (size == 0)
            return;
        send_batch(sched, slot, &sched->queue, size, sched->limits.response_timeout_ns);
    }
}

uint64_t dispatch_wakeup_ns(const struct sched *sched) {
    if (list_empty(&sched->queue) || !dispatch_has_idle_worker(sched))
        return NEVER_NS;
    return first_job(&sched->queue)->arrived_ns + sched->limits.batch_delay_ns;
}
