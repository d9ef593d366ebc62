#include "base/mem.h"
#include "sched/internal.h"

static struct sequence *sequence_of(struct list *link) {
    return CONTAINER_OF(link, struct sequence, link);
}

struct sequence *sequences_open(struct sched *sched, uint64_t key) {
    struct sequence *sequence = idmap_get(&sched->sequences_by_key, key);
    if (sequence == NULL) {
        sequence = mem_zeroed(sizeof *sequence);
        sequence->key = key;
        sequence->opened_ns = sched->now_ns;
        idmap_put(&sched->sequences_by_key, key, sequence);
        list_append(&sched->sequences, &sequence->link);
    }
    return sequence;
}

static void unpin(struct sequence *sequence) {
    if (sequence->slot != NULL)
        sequence->slot->sequence_count--;
    sequence->slot = NULL;
}

static void end(struct sched *sched, struct sequence *sequence) {
    CHECK(sequence->jobs == 0);
    unpin(sequence);
    idmap_take(&sched->sequences_by_key, sequence->key);
    list_remove(&sequence->link);
    free(sequence);
}

static uint64_t end_ns(const struct sched *sched, const struct sequence *sequence) {
    const struct sched_limits *limits = &sched->limits;
    if (sequence->jobs > 0)
        return NEVER_NS;
    if (sequence->ending || !sequence->begun)
        return sched->now_ns;
    return min_u64(sequence->idle_since_ns + limits->sequence_idle_ns,
                   limits->sequence_lifetime_ns > 0
                       ? sequence->opened_ns + limits->sequence_lifetime_ns
                       : NEVER_NS);
}

static void pin_to_least_busy(const struct sched *sched, struct sequence *sequence) {
    LIST_EACH (link, &sched->slots) {
        struct slot *slot = CONTAINER_OF(link, struct slot, link);
        if (slot->state == SCHED_WORKER_READY && !slot_retiring(slot) &&
            (sequence->slot == NULL || slot->sequence_count < sequence->slot->sequence_count))
            sequence->slot = slot;
    }
    if (sequence->slot != NULL)
        sequence->slot->sequence_count++;
}

void sequences_tend(struct sched *sched) {
    LIST_EACH (link, &sched->sequences) {
        struct sequence *sequence = sequence_of(link);
        if (sched->now_ns >= end_ns(sched, sequence))
            end(sched, sequence);
        else if (sequence->slot == NULL && !sequence->lost)
            pin_to_least_busy(sched, sequence);
    }
}

void sequences_lose(struct sched *sched, struct slot *slot) {
    if (slot->sequence_count == 0)
        return;
    for (struct queue_entry *next = queue_first(&sched->queue); next != NULL;) {
        struct job *job = job_of(next);
        next = queue_next(&sched->queue, next);
        if (job->sequence != NULL && job->sequence->slot == slot && job->sequence->begun)
            jobs_fail(sched, job, SCHED_CAUSE_WORKER_DIED, slot->id);
    }
    LIST_EACH (link, &sched->sequences) {
        struct sequence *sequence = sequence_of(link);
        if (sequence->slot != slot)
            continue;
        unpin(sequence);
        sequence->lost = sequence->begun;
        if (sequence->lost && sequence->told)
            end(sched, sequence);
    }
}

uint64_t sequences_wakeup_ns(const struct sched *sched) {
    uint64_t wakeup_ns = NEVER_NS;
    LIST_EACH (link, &sched->sequences)
        wakeup_ns = min_u64(wakeup_ns, end_ns(sched, sequence_of(link)));
    /* A sequence can become due later in the tick that checked it, but a wake-up must lie in the
     * future. */
    return max_u64(wakeup_ns, sched->now_ns + 1);
}

void sequences_free(struct sched *sched) {
    LIST_EACH (link, &sched->sequences)
        end(sched, sequence_of(link));
    idmap_free(&sched->sequences_by_key);
}
