#include "metrics/metrics.h"

#include "base/log.h"
#include "base/mem.h"
#include "metrics/internal.h"

#include <search.h>
#include <time.h>
#include <unistd.h>

const char *const metric_type_names[] = {"counter", "gauge", "histogram"};

static const double usual_bounds[] = {.005, .01, .025, .05, .075, .1,  .25,
                                      .5,   .75, 1,    2.5, 5,    7.5, 10};

struct metrics *metrics_new(enum metrics_mode mode) {
    struct metrics *metrics = mem_zeroed(sizeof *metrics);
    metrics->mode = mode;
    list_init(&metrics->departed);
    gethostname(metrics->hostname, sizeof metrics->hostname - 1);
    return metrics;
}

static int compare_series(const void *a, const void *b) {
    return strcmp(((const struct metric_series *)a)->labels,
                  ((const struct metric_series *)b)->labels);
}

static void leave_departed(struct metric_series *series) {
    if (!list_empty(&series->departed_link))
        series->family->metrics->departed_count--;
    list_remove(&series->departed_link);
    series->shown = false;
}

static void free_series(struct metric_series *series) {
    tdelete(series, &series->family->series_tree, compare_series);
    leave_departed(series);
    list_remove(&series->link);
    free(series->labels);
    free(series->log_labels);
    free(series);
}

static void remove_family(struct metric_family *family) {
    struct metrics *metrics = family->metrics;
    size_t kept = 0;
    for (size_t i = 0; i < metrics->family_count; i++) {
        if (metrics->families[i] != family)
            metrics->families[kept++] = metrics->families[i];
    }
    metrics->family_count = kept;
    LIST_EACH (link, &family->series)
        free_series(CONTAINER_OF(link, struct metric_series, link));
    strlist_free(&family->labels);
    free(family->name);
    free(family->exposed_name);
    free(family->unit);
    free(family);
}

static void remove_series(struct metric_series *series) {
    struct metric_family *family = series->family;
    free_series(series);
    if (family->detected && list_empty(&family->series))
        remove_family(family);
}

void metrics_free(struct metrics *metrics) {
    if (metrics == NULL)
        return;
    while (metrics->family_count > 0)
        remove_family(metrics->families[metrics->family_count - 1]);
    buf_free(&metrics->line);
    free(metrics);
}

const char *metrics_hostname(const struct metrics *metrics) {
    return metrics->hostname;
}

/* Whether a histogram called `base` has samples called `name`. */
static bool is_sample_of(const char *name, const char *base) {
    const char *suffix = name + strlen(base);
    return str_starts(str_of(name), base) &&
           (strcmp(suffix, "_bucket") == 0 || strcmp(suffix, "_sum") == 0 ||
            strcmp(suffix, "_count") == 0);
}

/* Whether a new metric's samples would share a name with another's. One such clash would make
 * Prometheus refuse the whole page. */
static bool name_clashes(const struct metrics *metrics, const char *name, enum metric_type type) {
    for (size_t i = 0; i < metrics->family_count; i++) {
        const struct metric_family *other = metrics->families[i];
        if (strcmp(other->exposed_name, name) == 0 ||
            (other->type == METRIC_HISTOGRAM && is_sample_of(name, other->exposed_name)) ||
            (type == METRIC_HISTOGRAM && is_sample_of(other->exposed_name, name)))
            return true;
    }
    return false;
}

static bool labels_clash(const struct metric_definition *definition) {
    json_t *seen = json_object();
    size_t expected = definition->label_count;
    if (definition->type == METRIC_HISTOGRAM)
        expected += json_object_set_new(seen, "le", json_true()) == 0;
    for (size_t i = 0; i < definition->label_count; i++) {
        struct buf name = {0};
        exposition_add_name(&name, definition->labels[i]);
        if (!str_starts(buf_str(&name), "__"))
            json_object_set_new(seen, buf_cstr(&name), json_true());
        buf_free(&name);
    }
    bool clash = json_object_size(seen) != expected;
    json_decref(seen);
    return clash;
}

static bool is_logged(enum metrics_mode mode, const struct metric_definition *definition) {
    if (definition->origin == METRIC_FLAMBEAU || mode == METRICS_MODE_PROMETHEUS)
        return false;
    return mode == METRICS_MODE_LOG || definition->origin == METRIC_HANDLER ||
           !str_starts(str_of(definition->name), "ts_");
}

struct metric_family *metrics_define(struct metrics *metrics,
                                     const struct metric_definition *definition) {
    struct buf exposed = {0};
    exposition_add_name(&exposed, definition->name);
    if (metrics->family_count == METRIC_FAMILIES_MAX ||
        definition->label_count > METRIC_LABELS_MAX || labels_clash(definition) ||
        name_clashes(metrics, buf_cstr(&exposed), definition->type)) {
        buf_free(&exposed);
        return NULL;
    }
    struct metric_family *family = mem_zeroed(sizeof *family);
    *family = (struct metric_family){
        .metrics = metrics,
        .origin = definition->origin,
        .type = definition->type,
        .name = mem_strdup(definition->name),
        .exposed_name = exposed.ptr,
        .unit = mem_strdup(definition->unit),
        .detected = definition->detected,
        .logged = is_logged(metrics->mode, definition) && log_enabled(LOG_LEVEL_INFO),
    };
    if (definition->type == METRIC_HISTOGRAM) {
        bool own = definition->bounds != NULL;
        family->bounds = own ? definition->bounds : usual_bounds;
        family->bound_count = own ? definition->bound_count : COUNT_OF(usual_bounds);
    }
    for (size_t i = 0; i < definition->label_count; i++)
        strlist_add(&family->labels, "%s", definition->labels[i]);
    list_init(&family->series);
    metrics->families[metrics->family_count++] = family;
    return family;
}

struct metric_series *metrics_define_single(struct metrics *metrics, enum metric_type type,
                                            const char *name, const char *help) {
    struct metric_definition definition = {
        .origin = METRIC_FLAMBEAU, .type = type, .name = name, .unit = help};
    return metric_series(metrics_define(metrics, &definition), NULL, 0);
}

struct metric_family *metrics_find(const struct metrics *metrics, enum metric_origin origin,
                                   const char *name) {
    for (size_t i = 0; i < metrics->family_count; i++) {
        struct metric_family *family = metrics->families[i];
        if (family->origin == origin && strcmp(family->name, name) == 0)
            return family;
    }
    return NULL;
}

json_t *metrics_describe_handler_families(const struct metrics *metrics) {
    json_t *list = json_array();
    for (size_t i = 0; i < metrics->family_count; i++) {
        const struct metric_family *family = metrics->families[i];
        if (family->origin != METRIC_HANDLER || metric_family_is_departed(family))
            continue;
        json_t *labels = json_array();
        /* Leaves out the last label, Hostname, which the server adds itself. */
        for (size_t j = 0; j + 1 < family->labels.count; j++)
            json_array_append_new(labels, jsonx_string(str_of(family->labels.items[j])));
        json_array_append_new(list, json_pack("{ss ss ss so}", "name", family->name, "unit",
                                              family->unit, "type", metric_type_names[family->type],
                                              "dimensions", labels));
    }
    return list;
}

/* The log line gives the host separately, so it leaves out the last label, which names it. */
static char *format_log_labels(const struct metric_family *family, const char *const *values) {
    struct buf text = {0};
    for (size_t i = 0; i + 1 < family->labels.count; i++)
        buf_format(&text, "%s%s:%s", i > 0 ? "," : "", family->labels.items[i], values[i]);
    return buf_cstr(&text);
}

static struct metric_series *refuse_series(struct metric_family *family, const char *reason) {
    if (!family->warned)
        log_warn("Updates of the metric %s are dropped: %s", family->name, reason);
    family->warned = true;
    return NULL;
}

struct metric_series *metric_series(struct metric_family *family, const char *const *values,
                                    size_t count) {
    if (family == NULL)
        return NULL;
    if (count != family->labels.count)
        return refuse_series(family, "they have another number of dimensions than its definition");
    struct buf labels = {0};
    for (size_t i = 0; i < count; i++)
        exposition_add_label(&labels, family->labels.items[i], values[i]);
    struct metric_series *const *found = tfind(&(struct metric_series){.labels = buf_cstr(&labels)},
                                               &family->series_tree, compare_series);
    if (found != NULL) {
        buf_free(&labels);
        family->live_count += (*found)->takers++ == 0;
        leave_departed(*found);
        return *found;
    }
    if (family->origin == METRIC_HANDLER && family->live_count >= METRIC_SERIES_MAX) {
        buf_free(&labels);
        return refuse_series(family, "it has reached the limit of 10000 label combinations");
    }
    struct metric_series *series =
        mem_zeroed(sizeof *series + (family->bound_count + 1) * sizeof(uint64_t));
    series->family = family;
    series->labels = labels.ptr;
    series->log_labels = family->logged ? format_log_labels(family, values) : NULL;
    series->takers = 1;
    CHECK(tsearch(series, &family->series_tree, compare_series) != NULL);
    list_append(&family->series, &series->link);
    list_init(&series->departed_link);
    family->live_count++;
    return series;
}

/* Returns whether the series has no taker left. */
static bool release(struct metric_series *series) {
    if (series == NULL || --series->takers > 0)
        return false;
    series->family->live_count--;
    return true;
}

void metric_forget(struct metric_series *series) {
    if (release(series))
        remove_series(series);
}

void metric_depart(struct metric_series *series) {
    if (!release(series))
        return;
    struct metrics *metrics = series->family->metrics;
    series->family->warned = false; /* The next model that loses updates gets its own warning. */
    list_append(&metrics->departed, &series->departed_link);
    if (++metrics->departed_count > METRIC_DEPARTED_MAX)
        remove_series(CONTAINER_OF(metrics->departed.next, struct metric_series, departed_link));
}

void metrics_remove_shown(struct metrics *metrics) {
    LIST_EACH (link, &metrics->departed) {
        struct metric_series *series = CONTAINER_OF(link, struct metric_series, departed_link);
        if (series->shown)
            remove_series(series);
    }
}

bool metric_family_is_departed(const struct metric_family *family) {
    return family->detected && family->live_count == 0;
}

void metrics_remove_departed_families(struct metrics *metrics) {
    for (size_t i = metrics->family_count; i > 0 && metrics->departed_count > 0; i--) {
        if (metric_family_is_departed(metrics->families[i - 1]))
            remove_family(metrics->families[i - 1]);
    }
}

static void log_update(const struct metric_series *series, double value, struct str request_ids) {
    const struct metric_family *family = series->family;
    bool handler = family->origin == METRIC_HANDLER;
    struct buf *line = &family->metrics->line;
    line->len = 0;
    buf_add(line, str_of(family->name));
    buf_add_char(line, '.');
    buf_add(line, str_of(family->unit));
    buf_add_char(line, ':');
    exposition_add_number(line, value);
    buf_add(line, STR("|#"));
    buf_add(line, str_of(series->log_labels));
    buf_add(line, STR("|#hostname:"));
    buf_add(line, str_of(family->metrics->hostname));
    if (handler) {
        buf_add(line, STR(",requestID:"));
        buf_add(line, request_ids.len > 0 ? request_ids : STR("null"));
    }
    buf_add(line, STR(",timestamp:"));
    buf_add_uint(line, (uint64_t)time(NULL));
    log_write(&(struct log_line){.channel = handler ? LOG_MODEL_METRICS : LOG_SERVER_METRICS,
                                 .level = LOG_LEVEL_INFO,
                                 .message = buf_str(line)});
}

void metric_update_for(struct metric_series *series, double value, struct str request_ids) {
    if (series == NULL)
        return;
    const struct metric_family *family = series->family;
    if (family->type == METRIC_COUNTER && value < 0)
        return;
    series->value = family->type == METRIC_GAUGE ? value : series->value + value;
    size_t bucket = 0;
    while (bucket < family->bound_count && value > family->bounds[bucket])
        bucket++;
    series->buckets[bucket]++;
    if (family->logged)
        log_update(series, value, request_ids);
}

void metric_update(struct metric_series *series, double value) {
    metric_update_for(series, value, STR_NONE);
}

double metric_value(const struct metric_series *series) {
    return series != NULL ? series->value : 0;
}

uint64_t metric_bucket(const struct metric_series *series, size_t index) {
    return series != NULL && index <= series->family->bound_count ? series->buckets[index] : 0;
}
