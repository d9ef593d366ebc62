#include "sim.h"

static void report(struct sim *sim, uint64_t id, enum sched_event_kind kind) {
    sim_send(sim, sim->requests[id].version, (struct sched_event){.kind = kind, .request = id},
             NULL);
}

/* A client can stay behind for longer than any timeout. */
static void fall_behind(struct sim *sim, uint64_t id) {
    struct sim_request *request = &sim->requests[id];
    for (size_t i = 0; i < SIM_LAGGARDS_MAX && !request->behind; i++) {
        struct sim_laggard *laggard = &request->version->laggards[i];
        if (laggard->request != 0 && !sim->requests[laggard->request].finished)
            continue;
        *laggard = (struct sim_laggard){
            id, sim->now_ns + 1 + sim_below(sim, 2 * sim->limits.response_timeout_ns)};
        request->behind = true;
        report(sim, id, SCHED_CLIENT_BEHIND);
    }
}

void sim_client_reads(struct sim *sim, uint64_t id) {
    struct sim_request *request = &sim->requests[id];
    if (request->finished)
        return;
    sim->totals->outrun += request->behind;
    if (!request->behind && sim_chance(sim, sim->fault_per_1000))
        fall_behind(sim, id);
    if (request->behind && sim_chance(sim, 300)) {
        request->far_behind = true;
        report(sim, id, SCHED_CLIENT_FAR_BEHIND);
        /* Otherwise the server would keep more and more of the stream. */
        SIM_CHECK(sim, request->finished || request->version->workers[request->worker].paused);
    }
}

uint64_t sim_clients_step(struct sim *sim, struct sim_version *version) {
    uint64_t next_ns = NEVER_NS;
    for (size_t i = 0; i < SIM_LAGGARDS_MAX; i++) {
        struct sim_laggard *laggard = &version->laggards[i];
        struct sim_request *request = &sim->requests[laggard->request];
        if (laggard->request != 0 && (request->finished || sim->now_ns >= laggard->until_ns)) {
            request->behind = request->far_behind = false;
            report(sim, laggard->request, SCHED_CLIENT_CAUGHT_UP);
            laggard->request = 0;
        } else if (laggard->request != 0) {
            next_ns = min_u64(next_ns, laggard->until_ns);
        }
    }
    return next_ns;
}

/* A worker that runs one batch at a time waits for a slow client. Any other worker waits only if no
 * request but those of slow clients is delayed by that. */
void sim_check_pauses(struct sim *sim, const struct sim_version *version) {
    bool concurrent = sim->limits.async || sim->limits.continuous;
    for (uint64_t id = 1; id <= version->worker_count; id++) {
        const struct sim_worker *worker = &version->workers[id];
        bool slow = false;
        for (size_t i = 0; i < SIM_LAGGARDS_MAX; i++) {
            const struct sim_request *request = &sim->requests[version->laggards[i].request];
            slow = slow || (request->behind && !request->finished && request->worker == id);
        }
        bool others = slow && concurrent && sched_status(version->sched).queued > 0;
        for (uint32_t i = 0; i < worker->batch_count && slow && concurrent; i++) {
            for (uint32_t j = 0; j < worker->batches[i].size; j++) {
                const struct sim_request *request = &sim->requests[worker->batches[i].ids[j]];
                others =
                    others || (!request->finished && !request->behind && !worker->batches[i].lost);
            }
        }
        SIM_CHECK(sim, worker->paused == (slow && !others));
    }
}
