/* affinity: moves running workers to other CPUs, with all of their threads and child processes. */
#pragma once

#include "base/buf.h"

#include <sched.h>
#include <uv.h>

/* Zero-initialise it, and set `loop`. It holds no memory once the loop has ended. */
struct affinity {
    uv_loop_t *loop;
    struct buf waiting; /* Moves that the next task will make. */
    struct buf
        running; /* The present task's moves. One task runs at a time, to keep them in order. */
};

/* Moves the worker `pid` soon, off the loop. `ranks` holds the CPUs of each of its `rank_count`
 * ranks, and is copied. A process that is not part of a rank may use all of those CPUs. */
void affinity_move(struct affinity *affinity, int pid, const cpu_set_t *ranks, uint32_t rank_count);
/* Pins a new worker's main thread at once, so that the threads it starts are pinned too. */
void affinity_start(int pid, const cpu_set_t *ranks, uint32_t rank_count);
