/* catalog: defines the metrics that TorchServe's metrics file lists, and records those that
 * handlers report. */
#pragma once

#include "metrics/owner.h"

/* Defines what the metrics file lists, or the built-in list when `path` is NULL. */
bool catalog_load(struct metrics *metrics, const char *path, struct error *error);
/* Defines PredictionTime as a detected metric, unless it exists. The server measures that metric
 * itself, but it counts as a handler's, so auto-detection covers it. */
void catalog_detect_prediction_time(struct metrics *metrics);
/* Applies a worker's METRICS frame, skipping what is malformed. With `auto_detect`, an unknown
 * metric is defined when it is first reported. `owner` keeps the series. */
void catalog_record(struct metrics *metrics, struct metric_owner *owner, const json_t *updates,
                    bool auto_detect);
