/* probe: one measurement of the machine. It blocks, and touches no shared state. */
#pragma once

#include "base/jsonx.h"

#include <stdatomic.h>

struct probe {
    /* Inputs. */
    struct buf pids; /* Separated by commas. */
    uint32_t gpu_count;
    const atomic_bool *cancelled;
    uint64_t cpu_busy_ticks; /* The totals at the previous measurement, which this one updates. */
    uint64_t cpu_total_ticks;

    /* Results. The caller creates these containers and releases them. */
    json_t *samples;   /* Lists of a name, a value, and then label values. */
    json_t *memory;    /* Process id to resident bytes. */
    json_t *gpu_usage; /* Device index to a description. */
};

bool probe_machine(struct probe *probe, struct error *error);
/* Runs the operator's script in place of probe_machine. */
bool probe_with_script(struct probe *probe, char *const *argv, char *const *environment,
                       struct error *error);
