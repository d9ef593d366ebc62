/* catalog: which of TorchServe's metrics exist, and the way in for handlers' own. */
#pragma once

#include "metrics/metrics.h"

/* Defines what the metrics file lists, or the built-in list when `path` is NULL. */
bool catalog_load(struct metrics *metrics, const char *path, struct error *error);
/* Applies a worker's METRICS frame, skipping what is malformed. With `auto_detect`, a metric that
 * is not defined becomes so. */
void catalog_record(struct metrics *metrics, const json_t *updates, bool auto_detect);
