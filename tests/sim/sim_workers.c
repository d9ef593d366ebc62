#include "sim.h"

static void plan(struct sim *sim, struct sim_worker *worker, enum sim_step step, uint64_t wait_ns) {
    worker->next = step;
    worker->next_ns = sim->now_ns + wait_ns;
}

void sim_worker_spawn(struct sim *sim, struct sim_worker *worker) {
    worker->exists = worker->alive = true;
    worker->loaded = worker->doomed = worker->killed = false;
    enum sim_step step = STEP_LOADED;
    if (sim_chance(sim, sim->load_failure_per_1000))
        step = sim_chance(sim, 200) ? STEP_NONE : STEP_EXITED; /* The first hangs. */
    plan(sim, worker, step, 1 + sim_below(sim, sim->handler_ns * 10));
}

struct sim_batch *sim_worker_batch(struct sim_worker *worker, uint32_t index) {
    return &worker->batches[(worker->first_batch + index) % SIM_WRITTEN_MAX];
}

void sim_worker_begin(struct sim *sim, struct sim_worker *worker) {
    if (worker->doomed || worker->batch_count == 0)
        return;
    const struct sim_batch *batch = sim_worker_batch(worker, 0);
    enum sim_poison worst = POISON_NONE;
    for (uint32_t i = 0; i < batch->size; i++) {
        struct sim_request *request = &sim->requests[batch->ids[i]];
        SIM_CHECK(sim, ++request->runs <= sim->limits.max_attempts);
        worst = request->poison > worst ? request->poison : worst;
    }
    worker->duration_ns = 1 + sim_below(sim, sim->handler_ns * 2);
    if (sim_chance(sim, 2) && sim->handler_ns < NS_PER_MS)
        worker->duration_ns = 3 * NS_PER_MS; /* A fast handler overruns. */
    static const enum sim_step steps[] = {[POISON_NONE] = STEP_DONE,
                                          [POISON_RAISES] = STEP_RAISED,
                                          [POISON_CRASHES] = STEP_EXITED,
                                          [POISON_HANGS] = STEP_NONE};
    plan(sim, worker, steps[worst], worker->duration_ns);
}

/* What it was about to say may already be in the socket, and then comes before the exit. */
void sim_worker_doom(struct sim *sim, struct sim_worker *worker) {
    if (!worker->alive || worker->doomed)
        return;
    worker->doomed = true;
    enum sim_step last_word = worker->next;
    if (last_word == STEP_NONE && worker->batch_count > 0)
        last_word = STEP_DONE; /* A hang that ended just too late. */
    plan(sim, worker, last_word != STEP_NONE && sim_chance(sim, 300) ? last_word : STEP_EXITED,
         sim_below(sim, sim->handler_ns));
}

static struct sim_batch pop_batch(struct sim *sim, struct sim_version *version,
                                  struct sim_worker *worker, bool lose) {
    struct sim_batch batch = *sim_worker_batch(worker, 0);
    worker->first_batch++;
    worker->batch_count--;
    for (uint32_t i = 0; i < batch.size && !batch.lost; i++) {
        struct sim_request *request = &sim->requests[batch.ids[i]];
        request->in_flight = false;
        version->failed_retries += lose && request->losses > 0;
        request->losses += lose;
    }
    if (lose && !batch.lost)
        version->fast_streak = 0;
    return batch;
}

static void exit_process(struct sim *sim, struct sim_version *version, uint64_t id) {
    struct sim_worker *worker = &version->workers[id];
    for (bool oldest = true; worker->batch_count > 0; oldest = false)
        pop_batch(sim, version, worker, oldest);
    worker->alive = false;
    version->disturbed = true;
    sim_send(sim, version, (struct sched_event){.kind = SCHED_EXITED, .worker = id}, NULL);
}

void sim_worker_step(struct sim *sim, struct sim_version *version, uint64_t id) {
    struct sim_worker *worker = &version->workers[id];
    enum sim_step step = worker->next;
    worker->next = STEP_NONE;
    if (step == STEP_EXITED) {
        exit_process(sim, version, id);
        return;
    }
    if (worker->doomed)
        plan(sim, worker, STEP_EXITED, sim_below(sim, sim->handler_ns));
    struct sched_event event = {.worker = id, .duration_ns = worker->duration_ns};
    if (step == STEP_LOADED) {
        worker->loaded = true;
        event.kind = SCHED_LOADED;
        sim_send(sim, version, event, NULL);
        return;
    }
    struct sim_batch batch = pop_batch(sim, version, worker, step == STEP_RAISED);
    sim->totals->late_replies += batch.lost;
    if (step == STEP_DONE)
        version->fast_streak = worker->duration_ns < NS_PER_MS ? version->fast_streak + 1 : 0;
    sim_worker_begin(sim, worker);
    event.kind = step == STEP_DONE ? SCHED_BATCH_DONE : SCHED_BATCH_FAILED;
    sim_send(sim, version, event, &batch);
}
