/* system: measures the machine, its GPUs and the workers' memory, off the loop, at intervals. */
#pragma once

#include "metrics/metrics.h"

#include <uv.h>

struct system_monitor; /* Opaque. */

/* Appends the workers' process ids to `pids`, separated by commas. */
typedef void system_pids_fn(void *data, struct buf *pids);

/* Everything given must outlive the monitor. `environment` is for `system_metrics_cmd`. */
struct system_monitor *system_monitor_start(uv_loop_t *loop, const struct config *config,
                                            struct metrics *metrics, char *const *environment,
                                            system_pids_fn *list_pids, void *data);
/* Accepts NULL. No callback runs after this, and the monitor is freed once any running measurement
 * has ended. */
void system_monitor_stop(struct system_monitor *monitor);

/* The values of the latest measurement, or else 0 and NULL. Both accept a NULL monitor. */
int64_t system_monitor_memory_bytes(const struct system_monitor *monitor, int pid);
const char *system_monitor_gpu_usage(const struct system_monitor *monitor, int gpu);
