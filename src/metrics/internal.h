/* The metrics' storage, shared by the files of this folder. */
#pragma once

#include "base/list.h"
#include "metrics/metrics.h"

struct metric_series {
    struct list link;
    struct metric_family *family;
    char *labels;     /* As Prometheus writes them between the braces. */
    char *log_labels; /* As the metric logs write them. */
    size_t takers;
    double value;       /* For a histogram, the sum. */
    uint64_t buckets[]; /* Not cumulative. The last counts the values above every bound. */
};

struct metric_family {
    struct metrics *metrics;
    enum metric_origin origin;
    enum metric_type type;
    char *name;
    char *exposed_name;
    char *unit;
    struct strlist labels;
    const double *bounds;
    size_t bound_count;
    bool logged;
    bool warned;
    struct list series;
    size_t series_count;
    void *series_tree; /* The same series, by their labels, for tsearch. */
};

struct metrics {
    enum metrics_mode mode;
    char hostname[256];
    struct metric_family *families[METRIC_FAMILIES_MAX];
    size_t family_count;
    /* Names of handlers' metrics that were dropped, so that each is warned of once. */
    json_t *dropped;
    struct buf line;
};

extern const char *const metric_type_names[3];

/* Appends `name` with what Prometheus forbids in a name changed to "_". */
void exposition_add_name(struct buf *out, const char *name);
void exposition_add_label(struct buf *out, const char *name, const char *value);
/* Appends a number as Java prints a double, which is how existing log parsers expect it. */
void exposition_add_number(struct buf *out, double value);
