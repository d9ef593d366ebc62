/* The only way to slow a handler down for a client that reads slowly is to pause its whole worker.
 * An async or continuous worker is paused only while that delays no other request. Otherwise it
 * goes on, and a stream that gets too far ahead of its client is cut. */
#include "base/check.h"
#include "sched/internal.h"

static struct job *holder_of(struct list *link) {
    return CONTAINER_OF(link, struct job, hold_link);
}

void holds_begin(const struct sched *sched, struct job *job) {
    CHECK(job->batch != NULL && job->holds_up == NULL);
    job->holds_up = job->batch->slot;
    job->held_since_ns = sched->now_ns;
    list_append(&job->holds_up->holders, &job->hold_link);
}

void holds_end(const struct sched *sched, struct job *job) {
    if (job->holds_up == NULL)
        return;
    job->holds_up = NULL;
    job->held_ns += sched->now_ns - job->held_since_ns;
    list_remove(&job->hold_link);
}

static bool all_are_behind(const struct slot *slot) {
    LIST_EACH (batch_link, &slot->batches) {
        LIST_EACH (job_link, &batch_of(batch_link)->jobs) {
            const struct job *job = CONTAINER_OF(job_link, struct job, link);
            if (!job->settled && job->holds_up == NULL)
                return false;
        }
    }
    return true;
}

void holds_tend(struct sched *sched, struct slot *slot) {
    bool paused =
        !list_empty(&slot->holders) &&
        (!runs_concurrently(sched) || (queue_length(&sched->queue) == 0 && all_are_behind(slot)));
    if (paused == slot->paused)
        return;
    slot->paused = paused;
    actions_add(sched, (struct sched_action){.kind = paused ? SCHED_PAUSE : SCHED_RESUME,
                                             .worker = slot->id});
    if (paused) {
        slot->paused_ns = sched->now_ns;
        return;
    }
    LIST_EACH (link, &slot->batches) {
        struct batch *batch = batch_of(link);
        batch->began_ns += sched->now_ns - max_u64(slot->paused_ns, batch->began_ns);
    }
}

/* A client may read as slowly as it likes while the model has no other request. Otherwise its
 * pauses may add up to one response timeout, which is as long as any request may occupy a
 * worker. */
static uint64_t deadline_ns(const struct sched *sched, const struct job *job) {
    uint64_t allowed_ns = sched->limits.response_timeout_ns;
    return sched->jobs.count > 1 && !runs_concurrently(sched)
               ? job->held_since_ns + allowed_ns - min_u64(job->held_ns, allowed_ns)
               : NEVER_NS;
}

uint64_t holds_deadline_ns(const struct sched *sched, const struct slot *slot) {
    uint64_t first_ns = NEVER_NS;
    LIST_EACH (link, &slot->holders)
        first_ns = min_u64(first_ns, deadline_ns(sched, holder_of(link)));
    return first_ns;
}

void holds_expire(struct sched *sched, struct slot *slot) {
    LIST_EACH (link, &slot->holders) {
        if (sched->now_ns >= deadline_ns(sched, holder_of(link)))
            jobs_fail(sched, holder_of(link), SCHED_CAUSE_SLOW_CLIENT, slot->id);
    }
}
