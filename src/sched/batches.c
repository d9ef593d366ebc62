#include "base/mem.h"
#include "sched/internal.h"

/* When this many of the last 16 outcomes are failed retries, the model is broken rather than one
 * input, and retrying would only multiply its load. A success or some time lifts the pause. */
#define PAUSE_AT_FAILURES 12
#define PAUSE_NS (5 * NS_PER_S)

static struct batch *oldest_batch(const struct slot *slot) {
    CHECK(slot->batch_count > 0);
    return CONTAINER_OF(slot->batches.next, struct batch, link);
}

static struct job *pop_job(struct batch *batch) {
    struct list *link = list_pop(&batch->jobs);
    return link != NULL ? CONTAINER_OF(link, struct job, link) : NULL;
}

static void record_outcome(struct sched *sched, bool retry_failed) {
    sched->retry_history = (uint16_t)((unsigned)sched->retry_history << 1U | retry_failed);
    if (retry_failed)
        sched->retry_failed_ns = sched->now_ns;
}

static bool retries_paused(struct sched *sched) {
    if (sched->now_ns - sched->retry_failed_ns >= PAUSE_NS)
        sched->retry_history = 0;
    return __builtin_popcount(sched->retry_history) >= PAUSE_AT_FAILURES;
}

static void charge_retry(const struct sched *sched, const struct slot *slot, struct job *job) {
    if (job->budget != NULL)
        job->budget->remaining_ns -=
            min_u64(job->budget->remaining_ns, sched->now_ns - slot->began_ns);
}

void batches_answer(struct sched *sched, struct slot *slot) {
    struct batch *batch = oldest_batch(slot);
    uint32_t index = 0;
    for (struct job *job; (job = pop_job(batch)) != NULL; index++) {
        charge_retry(sched, slot, job);
        if (!job->settled)
            jobs_settle(
                sched, job,
                (struct sched_action){.kind = SCHED_ANSWER, .worker = slot->id, .index = index});
        jobs_free(job);
    }
    record_outcome(sched, false);
    batches_pop(sched, slot);
}

static void queue_retry(struct sched *sched, struct job *job, struct retry_budget **shared) {
    if (job->budget == NULL) {
        if (*shared == NULL) {
            *shared = mem_zeroed(sizeof **shared);
            (*shared)->remaining_ns = sched->limits.response_timeout_ns;
        }
        job->budget = *shared;
        job->budget->members++;
    }
    jobs_wait(sched, job, &sched->retries);
}

void batches_lose(struct sched *sched, struct slot *slot, enum sched_cause cause) {
    struct batch *batch = oldest_batch(slot);
    if (list_empty(&batch->jobs))
        return;
    sched->fast_streak = 0;
    if (batch->retry)
        record_outcome(sched, true);
    /* A lone request that raised or hung is its own culprit. A death may have any cause. */
    bool retry = (batch->size > 1 || cause == SCHED_CAUSE_WORKER_DIED) && !retries_paused(sched);
    struct retry_budget *budget = NULL;
    for (struct job *job; (job = pop_job(batch)) != NULL;) {
        charge_retry(sched, slot, job);
        if (!job->settled && retry && ++job->attempts < sched->limits.max_attempts) {
            queue_retry(sched, job, &budget);
            actions_add(sched, (struct sched_action){
                                   .kind = SCHED_RETRY, .cause = cause, .request = job->id});
            continue;
        }
        if (!job->settled)
            jobs_fail(sched, job, cause, slot->id);
        jobs_free(job);
    }
}

void batches_pop(struct sched *sched, struct slot *slot) {
    CHECK(slot->batch_count > 0);
    struct batch *batch = CONTAINER_OF(list_pop(&slot->batches), struct batch, link);
    for (struct job *job; (job = pop_job(batch)) != NULL;)
        jobs_free(job);
    free(batch);
    slot->batch_count--;
    slot->began_ns = sched->now_ns;
}

void batches_recover(struct sched *sched, struct slot *slot) {
    if (slot->batch_count == 0)
        return;
    batches_lose(sched, slot, SCHED_CAUSE_WORKER_DIED);
    struct list *front = sched->queue.next;
    while (slot->batch_count > 0) {
        struct batch *batch = oldest_batch(slot);
        for (struct job *job; (job = pop_job(batch)) != NULL;) {
            if (job->settled)
                jobs_free(job);
            else
                jobs_wait(sched, job, front);
        }
        batches_pop(sched, slot);
    }
}

bool batches_awaited(const struct slot *slot) {
    LIST_EACH (batch_link, &slot->batches) {
        LIST_EACH (job_link, &CONTAINER_OF(batch_link, struct batch, link)->jobs) {
            if (!CONTAINER_OF(job_link, struct job, link)->settled)
                return true;
        }
    }
    return false;
}
