#include "sim.h"

#define FAST_STREAK 100
#define FAILED_RETRIES_TO_PAUSE 12

static bool is_waiting(const struct sim_request *request, const struct sim_version *version) {
    return request->version == version && !request->finished && !request->in_flight;
}

static uint32_t count_waiting(const struct sim *sim, const struct sim_version *version) {
    uint32_t count = 0;
    for (uint32_t id = 1; id <= sim->submitted; id++)
        count += is_waiting(&sim->requests[id], version);
    return count;
}

/* A batch may leave short only when its oldest member has waited, or waiting cannot fill it. */
static void check_short_batch(struct sim *sim, const struct sim_version *version,
                              const struct sim_batch *batch) {
    const struct sim_request *first = &sim->requests[batch->ids[0]];
    if (batch->size == sim->limits.batch_size || first->losses > 0 ||
        first->lane == SCHED_LANE_ALONE || version->drain_by_ns != NEVER_NS ||
        sim->now_ns >= first->arrived_ns + sim->limits.batch_delay_ns)
        return;
    bool other_lane = false;
    for (uint32_t id = 1; id <= sim->submitted; id++)
        other_lane = other_lane || (is_waiting(&sim->requests[id], version) &&
                                    sim->requests[id].lane != first->lane);
    SIM_CHECK(sim, other_lane);
}

static void dispatch(struct sim *sim, struct sim_version *version, struct sim_worker *worker,
                     const struct sched_action *action) {
    struct sim_request *request = &sim->requests[action->request];
    SIM_CHECK(sim, worker->alive && worker->loaded && !worker->killed);
    SIM_CHECK(sim, is_waiting(request, version));
    SIM_CHECK(sim, action->count <= sim->limits.batch_size);
    SIM_CHECK(sim,
              action->count == 1 || (request->losses == 0 && request->lane != SCHED_LANE_ALONE));
    if (action->index == 0) {
        SIM_CHECK(sim, worker->batch_count < SIM_WRITTEN_MAX);
        SIM_CHECK(sim, worker->batch_count == 0 || version->fast_streak >= FAST_STREAK);
        sim->totals->written_ahead += worker->batch_count > 0;
        *sim_worker_batch(worker, worker->batch_count++) = (struct sim_batch){0};
    }
    struct sim_batch *batch = sim_worker_batch(worker, worker->batch_count - 1);
    SIM_CHECK(sim, action->index == batch->size);
    batch->ids[batch->size++] = action->request;
    SIM_CHECK(sim, request->lane == sim->requests[batch->ids[0]].lane);
    request->in_flight = true;
    if (batch->size < action->count)
        return;
    check_short_batch(sim, version, batch);
    sim->totals->full_batches += batch->size == SIM_BATCH_MAX;
    if (worker->batch_count == 1)
        sim_worker_begin(sim, worker);
}

/* A timeout shows only in its actions, so the first of them marks the batch as lost. */
static void note_timeout(struct sim *sim, struct sim_version *version, uint64_t request_id) {
    for (uint64_t id = 1; id <= version->worker_count; id++) {
        struct sim_worker *worker = &version->workers[id];
        struct sim_batch *batch = sim_worker_batch(worker, 0);
        bool holds = false;
        for (uint32_t i = 0; worker->batch_count > 0 && !batch->lost && i < batch->size; i++)
            holds = holds || batch->ids[i] == request_id;
        for (uint32_t i = 0; holds && i < batch->size; i++) {
            struct sim_request *request = &sim->requests[batch->ids[i]];
            version->failed_retries += request->losses++ > 0;
            request->in_flight = false;
            batch->lost = true;
            version->disturbed = true;
        }
    }
}

/* Whether a request that the handler could have answered has used up what it is owed. */
static bool had_its_chances(const struct sim *sim, const struct sim_request *request) {
    return request->losses >= sim->limits.max_attempts ||
           request->version->failed_retries >= FAILED_RETRIES_TO_PAUSE;
}

static bool failure_is_fair(const struct sim *sim, const struct sim_request *request,
                            enum sched_cause cause) {
    const struct sim_version *version = request->version;
    switch (cause) {
    case SCHED_CAUSE_QUEUE_FULL:
        return request->arrived_ns == sim->now_ns &&
               count_waiting(sim, version) > sim->limits.queue_size;
    case SCHED_CAUSE_NO_WORKER:
        /* Only an arrival is refused by a drain. What was accepted needs workers to have failed. */
        return (version->drain_by_ns != NEVER_NS && request->arrived_ns == sim->now_ns) ||
               (version->disturbed && !request->in_flight);
    case SCHED_CAUSE_CANCELLED:
        return request->cancelled;
    case SCHED_CAUSE_CLIENT_TIMEOUT:
        return sim->limits.client_timeout_ns > 0 &&
               sim->now_ns == request->arrived_ns + sim->limits.client_timeout_ns;
    case SCHED_CAUSE_DRAIN_TIMEOUT:
        return sim->now_ns == version->drain_by_ns;
    case SCHED_CAUSE_HANDLER:
        return request->losses > 0 &&
               (request->poison != POISON_NONE || had_its_chances(sim, request));
    case SCHED_CAUSE_WORKER_DIED:
        return request->losses > 0 && had_its_chances(sim, request);
    case SCHED_CAUSE_RESPONSE_TIMEOUT:
        /* Retries share one timeout, which hanging mates, or a short one, can use up. */
        return request->losses > 0;
    default:
        return false;
    }
}

static void finish(struct sim *sim, struct sim_request *request) {
    SIM_CHECK(sim, !request->finished);
    request->finished = true;
    sim->finished++;
}

static void kill_worker(struct sim *sim, struct sim_version *version, struct sim_worker *worker,
                        enum sched_cause cause) {
    SIM_CHECK(sim, worker->alive && !worker->killed);
    if (cause == SCHED_CAUSE_RESPONSE_TIMEOUT) {
        SIM_CHECK(sim, worker->batch_count > 0);
        note_timeout(sim, version, sim_worker_batch(worker, 0)->ids[0]);
    }
    /* Retiring must wait for every answer that a client still wants. */
    for (uint32_t i = 0; cause == SCHED_CAUSE_RETIRED && i < worker->batch_count; i++) {
        const struct sim_batch *batch = sim_worker_batch(worker, i);
        for (uint32_t j = 0; j < batch->size; j++)
            SIM_CHECK(sim, sim->requests[batch->ids[j]].finished);
    }
    worker->killed = true;
    sim_worker_doom(sim, worker);
}

void sim_apply(struct sim *sim, struct sim_version *version, const struct sched_action *action,
               const struct sim_batch *ended) {
    SIM_CHECK(sim, action->worker < SIM_WORKERS_MAX && action->request <= sim->submitted);
    struct sim_worker *worker = &version->workers[action->worker];
    struct sim_request *request = &sim->requests[action->request];
    if (action->cause == SCHED_CAUSE_RESPONSE_TIMEOUT && action->kind != SCHED_KILL)
        note_timeout(sim, version, action->request);
    switch (action->kind) {
    case SCHED_SPAWN:
        SIM_CHECK(sim, !worker->alive);
        SIM_CHECK(sim, worker->exists || action->worker == ++version->worker_count);
        sim_worker_spawn(sim, worker);
        break;
    case SCHED_KILL:
        kill_worker(sim, version, worker, action->cause);
        break;
    case SCHED_RELEASE:
        SIM_CHECK(sim, worker->exists && !worker->alive);
        worker->exists = false;
        break;
    case SCHED_DISPATCH:
        dispatch(sim, version, worker, action);
        break;
    case SCHED_ANSWER:
        SIM_CHECK(sim, ended != NULL && !ended->lost && action->index < ended->size);
        SIM_CHECK(sim, ended->ids[action->index] == action->request);
        finish(sim, request);
        sim->totals->answered++;
        break;
    case SCHED_FAIL:
        SIM_CHECK(sim, failure_is_fair(sim, request, action->cause));
        finish(sim, request);
        sim->totals->failed[action->cause]++;
        break;
    case SCHED_RETRY:
        SIM_CHECK(sim, is_waiting(request, version) && request->losses > 0);
        sim->totals->retried++;
        break;
    }
}

void sim_check_after_tick(struct sim *sim, struct sim_version *version) {
    SIM_CHECK(sim, version->wakeup_ns > sim->now_ns);
    struct sched_status status = sched_status(version->sched);
    uint32_t active = 0;
    bool idle = false;
    for (uint64_t id = 1; id <= version->worker_count; id++) {
        const struct sim_worker *worker = &version->workers[id];
        enum sched_worker_state state =
            worker->exists ? sched_worker_state(version->sched, id) : SCHED_WORKER_STOPPING;
        active += state != SCHED_WORKER_STOPPING;
        idle = idle || (state == SCHED_WORKER_READY && worker->batch_count == 0);
    }
    SIM_CHECK(sim, active <= version->max_workers || version->drain_by_ns != NEVER_NS);
    /* A worker may stand idle beside a queue only to fill a batch. */
    if (idle && status.queued > 0)
        SIM_CHECK(sim, status.queued < sim->limits.batch_size &&
                           version->wakeup_ns <= sim->now_ns + sim->limits.batch_delay_ns);
}
