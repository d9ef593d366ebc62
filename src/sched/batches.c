#include "base/mem.h"
#include "sched/internal.h"

/* Retries pause when this many of the last 16 outcomes are failed retries. The fault then lies in
 * the model and not in one input, and retrying would only multiply the load. Retries resume after
 * enough successes, or after PAUSE_NS. */
#define PAUSE_AT_FAILURES 12
#define PAUSE_NS (5 * NS_PER_S)

struct batch *batches_at(const struct slot *slot, uint32_t position) {
    CHECK(position < slot->batch_count);
    struct list *link = slot->batches.next;
    while (position-- > 0)
        link = link->next;
    return batch_of(link);
}

static struct job *pop_job(struct batch *batch) {
    struct list *link = list_pop(&batch->jobs);
    if (link == NULL)
        return NULL;
    struct job *job = CONTAINER_OF(link, struct job, link);
    job->batch = NULL;
    return job;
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

static void charge_retry(const struct sched *sched, const struct batch *batch, struct job *job) {
    if (batch->retry)
        job->budget->remaining_ns -=
            min_u64(job->budget->remaining_ns, sched->now_ns - batch->began_ns);
}

static void pass_on(struct sched *sched, const struct batch *batch, struct job *job, uint32_t index,
                    bool last) {
    struct sched_action action = {.kind = last ? SCHED_ANSWER : SCHED_CHUNK,
                                  .request = job->id,
                                  .worker = batch->slot->id,
                                  .index = index};
    job->streamed = job->streamed || !last;
    if (last)
        jobs_settle(sched, job, action);
    else
        actions_add(sched, action);
}

void batches_stream(struct sched *sched, struct batch *batch, const struct sched_event *event) {
    struct job *job = idmap_get(&sched->jobs, event->request);
    sched->fast_streak = 0;
    if (job != NULL && job->batch == batch) {
        batch->began_ns = sched->now_ns;
        pass_on(sched, batch, job, event->index, event->last);
    } else if (job == NULL && batch->slot->state == SCHED_WORKER_READY) {
        /* The request has ended. If that was before its first chunk, the worker was sent no ABORT
         * then. */
        actions_add(sched, (struct sched_action){.kind = SCHED_ABORT,
                                                 .request = event->request,
                                                 .worker = batch->slot->id});
    }
}

void batches_answer(struct sched *sched, struct batch *batch, const struct sched_event *event) {
    struct slot *slot = batch->slot;
    struct list survivors;
    list_init(&survivors);
    uint32_t survivor_count = 0;
    uint32_t index = 0;
    for (struct job *job; (job = pop_job(batch)) != NULL; index++) {
        charge_retry(sched, batch, job);
        bool last = event->continues == NULL || !event->continues[index];
        if (!job->settled && (last || !event->silent[index]))
            pass_on(sched, batch, job, index, last);
        if (!job->settled && slot->state != SCHED_WORKER_READY)
            jobs_fail(sched, job, SCHED_CAUSE_WORKER_DIED, slot->id);
        if (job->settled) {
            jobs_free(job);
        } else {
            list_append(&survivors, &job->link);
            survivor_count++;
        }
    }
    record_outcome(sched, false);
    batches_remove(sched, batch);
    if (survivor_count > 0)
        dispatch_step(sched, slot, &survivors, survivor_count);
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
    jobs_wait(sched, job, QUEUE_RETRY);
}

static void lose(struct sched *sched, struct batch *batch, enum sched_cause cause,
                 struct retry_budget **budget) {
    if (list_empty(&batch->jobs))
        return;
    sched->fast_streak = 0;
    if (batch->retry)
        record_outcome(sched, true);
    /* If a batch of one raised or hung, its request is the cause, and a retry would fail too. A
     * worker's death may have any cause, so then even a lone request is retried. */
    bool died = cause == SCHED_CAUSE_WORKER_DIED;
    bool retry = (batch->size > 1 || died) && !retries_paused(sched);
    for (struct job *job; (job = pop_job(batch)) != NULL;) {
        charge_retry(sched, batch, job);
        if (!job->settled && retry && !job->streamed && job->sequence == NULL &&
            ++job->attempts < sched->limits.max_attempts) {
            job->isolate = died || !sched->limits.async;
            queue_retry(sched, job, budget);
            sched->retry_worker = batch->slot->id;
            actions_add(sched, (struct sched_action){
                                   .kind = SCHED_RETRY, .cause = cause, .request = job->id});
            continue;
        }
        if (!job->settled)
            jobs_fail(sched, job, cause, batch->slot->id);
        jobs_free(job);
    }
}

void batches_lose(struct sched *sched, struct batch *batch, enum sched_cause cause) {
    struct retry_budget *budget = NULL;
    lose(sched, batch, cause, &budget);
}

void batches_give_up(struct sched *sched, struct batch *batch) {
    batch->overdue = true;
    batch->began_ns = sched->now_ns;
    batch->timeout_ns = sched->limits.response_timeout_ns;
    LIST_EACH (link, &batch->jobs) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        if (!job->settled)
            jobs_fail(sched, job, SCHED_CAUSE_RESPONSE_TIMEOUT, batch->slot->id);
    }
}

void batches_remove(struct sched *sched, struct batch *batch) {
    struct slot *slot = batch->slot;
    for (struct job *job; (job = pop_job(batch)) != NULL;)
        jobs_free(job);
    struct list *next = batch->link.next;
    if (next != &slot->batches && !sched->limits.async)
        batch_of(next)->began_ns = sched->now_ns;
    list_remove(&batch->link);
    slot->batch_count--;
    free(batch);
}

void batches_recover(struct sched *sched, struct slot *slot) {
    struct list returned;
    list_init(&returned);
    /* All of the worker's batches share one budget, which bounds the time that a crash can cost. */
    struct retry_budget *budget = NULL;
    bool begun = true;
    LIST_EACH (link, &slot->batches) {
        struct batch *batch = batch_of(link);
        if (begun)
            lose(sched, batch, SCHED_CAUSE_WORKER_DIED, &budget);
        for (struct job *job; (job = pop_job(batch)) != NULL;) {
            if (job->settled)
                jobs_free(job);
            else
                list_insert_before(returned.next, &job->link);
        }
        batches_remove(sched, batch);
        begun = sched->limits.async;
    }
    /* `returned` is newest first. Each job goes to the front, so they end up in their old order. */
    for (struct list *link; (link = list_pop(&returned)) != NULL;)
        jobs_wait(sched, CONTAINER_OF(link, struct job, link), QUEUE_RETURNED);
}

bool batches_awaited(const struct slot *slot) {
    LIST_EACH (batch_link, &slot->batches) {
        LIST_EACH (job_link, &batch_of(batch_link)->jobs) {
            if (!CONTAINER_OF(job_link, struct job, link)->settled)
                return true;
        }
    }
    return false;
}
