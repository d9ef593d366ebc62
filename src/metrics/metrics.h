/* metrics: counters, gauges and histograms with labels. Used from the loop thread only.
 *
 * Every function accepts a NULL family or series and then does nothing, so a metric that the
 * operator's metrics file leaves out costs its callers no special case. */
#pragma once

#include "base/buf.h"
#include "base/jsonx.h"
#include "config/config.h"

enum {
    METRIC_LABELS_MAX = 32,
    METRIC_SERIES_MAX = 10000, /* For each metric that handlers report. */
    METRIC_FAMILIES_MAX = 2000,
    METRIC_DEPARTED_MAX = 1000,   /* Series of models that are gone, in all. See owner.h. */
    METRIC_TEXT_BYTES_MAX = 1024, /* In a name, a unit or a label from a handler. */
};

enum metric_type {
    METRIC_COUNTER,
    METRIC_GAUGE,
    METRIC_HISTOGRAM,
};

enum metric_origin {
    METRIC_SERVER,   /* TorchServe's own, logged to ts_metrics.log. */
    METRIC_HANDLER,  /* From workers, logged to model_metrics.log. */
    METRIC_FLAMBEAU, /* Added by Flambeau, and never logged. */
};

struct metric_definition {
    enum metric_origin origin;
    enum metric_type type;
    const char *name;
    const char *unit; /* For METRIC_FLAMBEAU, the help text instead. */
    const char *const *labels;
    size_t label_count;
    const double *bounds; /* Static, for a histogram. NULL for Prometheus's usual ones. */
    size_t bound_count;
    bool
        detected; /* Only a handler's report defines the metric, so it goes with its last series. */
};

struct metrics;
struct metric_family;
struct metric_series;

struct metrics *metrics_new(enum metrics_mode mode);
void metrics_free(struct metrics *metrics);
const char *metrics_hostname(const struct metrics *metrics);

/* Copies the definition. Returns NULL if the name is taken or a limit is reached. */
struct metric_family *metrics_define(struct metrics *metrics,
                                     const struct metric_definition *definition);
/* Defines a METRIC_FLAMBEAU metric without labels, and returns its only series. */
struct metric_series *metrics_define_single(struct metrics *metrics, enum metric_type type,
                                            const char *name, const char *help);
struct metric_family *metrics_find(const struct metrics *metrics, enum metric_origin origin,
                                   const char *name);
/* The handlers' families as the worker protocol lists them. Returns a new reference. */
json_t *metrics_describe_handler_families(const struct metrics *metrics);

/* Finds or makes the series with these label values, which are matched by position. The result
 * stays valid until metrics_free or metric_forget. NULL if the number of values is wrong. */
struct metric_series *metric_series(struct metric_family *family, const char *const *values,
                                    size_t count);
#define METRIC_SERIES(family, ...)                                                                 \
    metric_series((family), (const char *const[]){__VA_ARGS__},                                    \
                  sizeof((const char *const[]){__VA_ARGS__}) / sizeof(const char *))
/* Releases a series that metric_series returned. The series is removed once it has been released as
 * often as it was returned. */
void metric_forget(struct metric_series *series);

/* Adds to a counter, sets a gauge, or observes in a histogram. */
void metric_update(struct metric_series *series, double value);
/* Like metric_update, and names these requests in the log line. */
void metric_update_for(struct metric_series *series, double value, struct str request_ids);

/* A counter's or a gauge's value, or a histogram's sum. */
double metric_value(const struct metric_series *series);
/* The count in one bucket of a histogram. The bucket after the last bound counts the values above
 * that bound. */
uint64_t metric_bucket(const struct metric_series *series, size_t index);

/* Appends Prometheus's text format. If `names`, a JSON object, is given, only the samples whose
 * names are among its keys are included. The departed series that it shows are then removed. */
void metrics_expose(struct metrics *metrics, const json_t *names, struct buf *out);
