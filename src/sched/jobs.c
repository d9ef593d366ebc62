#include "base/mem.h"
#include "sched/internal.h"

void jobs_admit(struct sched *sched, uint64_t id, enum sched_lane lane, struct sequence *sequence) {
    struct job *job = mem_resize(NULL, sizeof *job);
    *job = (struct job){.id = id,
                        .arrived_ns = sched->now_ns,
                        .arrived_clock_ns = sched->isolation_clock_ns,
                        .lane = lane,
                        .sequence = sequence};
    if (sequence != NULL) {
        job->epoch = sequence->epoch;
        sequence->jobs++;
        sequences_schedule_end(sched, sequence);
    }
    sched->last_gap_ns = sched->now_ns - sched->settled_ns;
    idmap_put(&sched->jobs, id, job);
    list_append(&sched->by_age, &job->age_link);
    jobs_wait(sched, job, QUEUE_ARRIVAL);
    uint64_t timeout_ns = sched->limits.client_timeout_ns;
    if (timeout_ns > 0)
        queue_set_deadline(&sched->queue, &job->entry, sched->now_ns + timeout_ns);
}

void jobs_wait(struct sched *sched, struct job *job, enum queue_place place) {
    CHECK(!job->settled);
    queue_add(&sched->queue, &job->entry, place);
    if (job->sequence != NULL)
        job->sequence->waiting++;
}

void jobs_stop_waiting(struct sched *sched, struct job *job) {
    queue_remove(&sched->queue, &job->entry);
    if (job->sequence != NULL)
        job->sequence->waiting--;
}

void jobs_settle(struct sched *sched, struct job *job, struct sched_action outcome) {
    CHECK(idmap_take(&sched->jobs, job->id) == job);
    list_remove(&job->age_link);
    queue_clear_deadline(&sched->queue, &job->entry);
    job->settled = true;
    sched->settled_ns = sched->now_ns;
    holds_end(sched, job);
    outcome.request = job->id;
    actions_add(sched, outcome);
    bool waiting = queue_is_waiting(&job->entry);
    if (waiting)
        jobs_stop_waiting(sched, job);
    if (job->sequence != NULL) {
        job->sequence->jobs--;
        job->sequence->told =
            outcome.kind == SCHED_FAIL && (outcome.cause == SCHED_CAUSE_WORKER_DIED ||
                                           outcome.cause == SCHED_CAUSE_RESPONSE_TIMEOUT);
        job->sequence->idle_since_ns = sched->now_ns;
        sequences_schedule_end(sched, job->sequence);
        job->sequence = NULL;
    }
    if (waiting)
        jobs_free(job);
}

void jobs_fail(struct sched *sched, struct job *job, enum sched_cause cause, uint64_t worker) {
    /* Only streaming, continuous and async handlers can drop a request. Any other handler runs its
     * batch to the end, so it is sent no ABORT. */
    if (job->batch != NULL && job->batch->slot->state == SCHED_WORKER_READY &&
        (job->streamed || runs_concurrently(sched)))
        actions_add(sched, (struct sched_action){.kind = SCHED_ABORT,
                                                 .cause = cause,
                                                 .request = job->id,
                                                 .worker = job->batch->slot->id});
    jobs_settle(sched, job,
                (struct sched_action){.kind = SCHED_FAIL, .cause = cause, .worker = worker});
}

void jobs_fail_waiting(struct sched *sched, enum sched_cause cause) {
    LIST_EACH (link, &sched->by_age) {
        struct job *job = CONTAINER_OF(link, struct job, age_link);
        if (queue_is_waiting(&job->entry))
            jobs_fail(sched, job, cause, 0);
    }
}

void jobs_fail_all(struct sched *sched, enum sched_cause cause) {
    LIST_EACH (link, &sched->by_age)
        jobs_fail(sched, CONTAINER_OF(link, struct job, age_link), cause, 0);
}

void jobs_fail_expired(struct sched *sched) {
    for (struct job *job; (job = job_of(queue_take_expired(&sched->queue, sched->now_ns))) != NULL;)
        jobs_fail(sched, job, SCHED_CAUSE_CLIENT_TIMEOUT, 0);
}

void jobs_free(struct job *job) {
    CHECK(job->settled);
    if (job->budget != NULL && --job->budget->members == 0)
        free(job->budget);
    free(job);
}
