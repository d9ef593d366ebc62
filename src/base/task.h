/* task: blocking work, run off the loop. */
#pragma once

#include <uv.h>

typedef void task_fn(void *data);

/* Calls `work` on a new thread, then `done` on the loop. `work` may touch only what `data` owns and
 * what never changes.
 *
 * Each task gets its own thread because libuv's pool is small: a few stalled downloads would fill
 * it, and hold up a snapshot. Callers must limit how many tasks they start. */
void task_run(uv_loop_t *loop, task_fn *work, task_fn *done, void *data);

/* Starts a thread that receives no signals. Returns 0 or an errno value. */
int task_start_thread(pthread_t *thread, void *(*run)(void *), void *data);
