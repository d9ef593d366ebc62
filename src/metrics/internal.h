/* The metrics' storage, shared by the files of this folder. */
#pragma once

#include "base/list.h"
#include "metrics/metrics.h"

struct metric_series {
    struct list link;
    struct metric_family *family;
    char *labels;              /* As Prometheus writes them between the braces. */
    char *log_labels;          /* As the metric logs write them. */
    size_t takers;             /* 0 for a departed series. */
    struct list departed_link; /* In the metrics' `departed`, while `takers` is 0. */
    bool shown;                /* A scrape has shown the series since it departed. */
    double value;              /* For a histogram, the sum. */
    uint64_t buckets[];        /* Not cumulative. The last counts the values above every bound. */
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
    bool detected;
    bool logged;
    bool warned;
    struct list series;
    size_t live_count; /* The series that have not departed. */
    void *series_tree; /* The same series, by their labels, for tsearch. */
};

struct metrics {
    enum metrics_mode mode;
    char hostname[256];
    struct metric_family *families[METRIC_FAMILIES_MAX];
    size_t family_count;
    struct list departed; /* Series, the first to depart first. */
    size_t departed_count;
    struct buf line;
};

extern const char *const metric_type_names[3];

/* Like metric_forget, but the series is kept for the next scrape. */
void metric_depart(struct metric_series *series);
/* Removes the departed series that a scrape has shown. */
void metrics_remove_shown(struct metrics *metrics);
/* Whether the family is still there only because of its departed series. */
bool metric_family_is_departed(const struct metric_family *family);
/* Removes those families, with their series. */
void metrics_remove_departed_families(struct metrics *metrics);

/* Appends `name` with what Prometheus forbids in a name changed to "_". */
void exposition_add_name(struct buf *out, const char *name);
void exposition_add_label(struct buf *out, const char *name, const char *value);
/* Appends a number as Java prints a double, which is how existing log parsers expect it. */
void exposition_add_number(struct buf *out, double value);
