/* reaper: reports how the loop's child processes end.
 *
 * It also makes the server a subreaper, which adopts orphaned descendants. That is how a worker
 * forked by a template becomes the server's child. As process 1, the server would have to reap
 * orphans anyway. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct reaper; /* Opaque. */

/* `status` is as from waitpid. */
typedef void reaper_fn(void *data, int status);

/* Call this on the main thread. That thread must run `loop`, and must not wait for any child
 * process by other means. */
struct reaper *reaper_new(uv_loop_t *loop);
/* Call this once no process is watched. The loop must run again to free the reaper. */
void reaper_close(struct reaper *reaper);
/* False where the kernel does not let the server adopt orphans. */
bool reaper_adopts(const struct reaper *reaper);

/* Calls `on_exit` once, from the loop, which stays alive until then. Replaces an earlier watch.
 * False if `pid` is not a child, or has already been reaped. */
bool reaper_watch(struct reaper *reaper, int pid, reaper_fn *on_exit, void *data);
