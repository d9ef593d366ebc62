#include "metrics/catalog.h"

#include "base/log.h"
#include "base/yaml_doc.h"
#include "metrics/internal.h"

static const char built_in[] =
    "dimensions:\n"
    "  - &host [Level, Hostname]\n"
    "  - &gpu [Level, DeviceId, Hostname]\n"
    "  - &model [model_name, model_version, hostname]\n"
    "ts_metrics:\n"
    "  counter:\n"
    "    - {name: Requests2XX, unit: Count, dimensions: *host}\n"
    "    - {name: Requests4XX, unit: Count, dimensions: *host}\n"
    "    - {name: Requests5XX, unit: Count, dimensions: *host}\n"
    "    - {name: ts_inference_requests_total, unit: Count, dimensions: *model}\n"
    "    - {name: ts_inference_latency_microseconds, unit: Microseconds, dimensions: *model}\n"
    "    - {name: ts_queue_latency_microseconds, unit: Microseconds, dimensions: *model}\n"
    "  gauge:\n"
    "    - {name: QueueTime, unit: Milliseconds, dimensions: *host}\n"
    "    - {name: WorkerThreadTime, unit: Milliseconds, dimensions: *host}\n"
    "    - {name: WorkerLoadTime, unit: Milliseconds, dimensions: [WorkerName, Level, Hostname]}\n"
    "    - {name: CPUUtilization, unit: Percent, dimensions: *host}\n"
    "    - {name: MemoryUsed, unit: Megabytes, dimensions: *host}\n"
    "    - {name: MemoryAvailable, unit: Megabytes, dimensions: *host}\n"
    "    - {name: MemoryUtilization, unit: Percent, dimensions: *host}\n"
    "    - {name: DiskUsage, unit: Gigabytes, dimensions: *host}\n"
    "    - {name: DiskAvailable, unit: Gigabytes, dimensions: *host}\n"
    "    - {name: DiskUtilization, unit: Percent, dimensions: *host}\n"
    "    - {name: GPUUtilization, unit: Percent, dimensions: *gpu}\n"
    "    - {name: GPUMemoryUtilization, unit: Percent, dimensions: *gpu}\n"
    "    - {name: GPUMemoryUsed, unit: Megabytes, dimensions: *gpu}\n"
    "model_metrics:\n"
    "  gauge:\n"
    "    - {name: HandlerTime, unit: ms, dimensions: [ModelName, Level]}\n"
    "    - {name: PredictionTime, unit: ms, dimensions: [ModelName, Level]}\n";

/* NULL unless the value is a string of at most METRIC_TEXT_BYTES_MAX bytes. */
static const char *text_of(const json_t *value) {
    return json_string_length(value) <= METRIC_TEXT_BYTES_MAX ? json_string_value(value) : NULL;
}

static bool parse_type(const char *name, enum metric_type *type) {
    for (size_t i = 0; i < COUNT_OF(metric_type_names); i++) {
        if (str_is_nocase(str_of(name), metric_type_names[i])) {
            *type = (enum metric_type)i;
            return true;
        }
    }
    return false;
}

static bool define_entry(struct metrics *metrics, enum metric_origin origin, enum metric_type type,
                         const json_t *entry, struct error *error) {
    const char *labels[METRIC_LABELS_MAX];
    const json_t *dimensions = json_object_get(entry, "dimensions");
    struct metric_definition definition = {.origin = origin,
                                           .type = type,
                                           .name = text_of(json_object_get(entry, "name")),
                                           .unit = text_of(json_object_get(entry, "unit")),
                                           .labels = labels};
    if (definition.name == NULL || definition.unit == NULL)
        return error_set(error, ERROR_BAD_REQUEST, "a %s lacks its name or its unit",
                         metric_type_names[type]);
    for (size_t i = 0; i < json_array_size(dimensions); i++) {
        if (i + 1 == METRIC_LABELS_MAX || text_of(json_array_get(dimensions, i)) == NULL)
            return error_set(error, ERROR_BAD_REQUEST,
                             "the dimensions of %s must be fewer than %d names", definition.name,
                             METRIC_LABELS_MAX);
        labels[definition.label_count++] = text_of(json_array_get(dimensions, i));
    }
    if (origin == METRIC_HANDLER)
        labels[definition.label_count++] = "Hostname";
    if (metrics_define(metrics, &definition) == NULL)
        log_warn("The metric %s is ignored: its name, or a dimension's, is used twice",
                 definition.name);
    return true;
}

static bool define_section(struct metrics *metrics, enum metric_origin origin, json_t *section,
                           struct error *error) {
    const char *type_name = NULL;
    json_t *entries = NULL;
    json_object_foreach (section, type_name, entries) {
        enum metric_type type = METRIC_COUNTER;
        if (!parse_type(type_name, &type))
            return error_set(error, ERROR_BAD_REQUEST, "\"%s\" is not counter, gauge or histogram",
                             type_name);
        for (size_t i = 0; i < json_array_size(entries); i++) {
            if (!define_entry(metrics, origin, type, json_array_get(entries, i), error))
                return false;
        }
    }
    return true;
}

bool catalog_load(struct metrics *metrics, const char *path, struct error *error) {
    json_t *root =
        path != NULL ? yaml_doc_read(path, error) : yaml_doc_parse(str_of(built_in), error);
    json_t *server = json_object_get(root, "ts_metrics");
    json_t *handlers = json_object_get(root, "model_metrics");
    bool ok = root != NULL &&
              (server != NULL || handlers != NULL ||
               error_set(error, ERROR_BAD_REQUEST, "it has no ts_metrics or model_metrics")) &&
              define_section(metrics, METRIC_SERVER, server, error) &&
              define_section(metrics, METRIC_HANDLER, handlers, error);
    json_decref(root);
    return ok || error_wrap(error, ERROR_BAD_REQUEST, "metrics_config %s", path);
}

static bool is_defined_as(const struct metric_family *family,
                          const struct metric_definition *definition) {
    bool same = family->type == definition->type && strcmp(family->unit, definition->unit) == 0 &&
                family->labels.count == definition->label_count;
    for (size_t i = 0; same && i < definition->label_count; i++)
        same = strcmp(family->labels.items[i], definition->labels[i]) == 0;
    return same;
}

/* What a departed model has left behind gives way if it stands in the way of a running model's
 * metric, either by having the same name or by filling the table. */
static struct metric_family *find_or_detect(struct metrics *metrics,
                                            const struct metric_definition *definition) {
    struct metric_family *family = metrics_find(metrics, METRIC_HANDLER, definition->name);
    if (family == NULL)
        family = metrics_define(metrics, definition);
    if (family != NULL && (!metric_family_is_departed(family) || is_defined_as(family, definition)))
        return family;
    metrics_remove_departed_families(metrics);
    return metrics_define(metrics, definition);
}

void catalog_detect_prediction_time(struct metrics *metrics) {
    static const char *const labels[] = {"ModelName", "Level", "Hostname"};
    find_or_detect(metrics, &(struct metric_definition){.origin = METRIC_HANDLER,
                                                        .type = METRIC_GAUGE,
                                                        .name = "PredictionTime",
                                                        .unit = "Milliseconds",
                                                        .labels = labels,
                                                        .label_count = COUNT_OF(labels),
                                                        .detected = true});
}

static void warn_once(struct metric_owner *owner, const char *name, bool auto_detect) {
    if (owner->dropped == NULL)
        owner->dropped = json_object();
    if (json_object_size(owner->dropped) == METRIC_FAMILIES_MAX ||
        json_object_get(owner->dropped, name) != NULL)
        return;
    json_object_set_new(owner->dropped, name, json_true());
    log_warn("The handler metric %s is dropped: %s", name,
             auto_detect ? "its name or a dimension's is taken, or there are too many metrics"
                         : "list it in metrics_config, or set model_metrics_auto_detect=true");
}

static void record_update(struct metrics *metrics, struct metric_owner *owner, const json_t *update,
                          bool auto_detect) {
    const char *labels[METRIC_LABELS_MAX];
    const char *values[METRIC_LABELS_MAX];
    const json_t *dimensions = json_object_get(update, "dimensions");
    const json_t *value = json_object_get(update, "value");
    size_t count = json_array_size(dimensions);
    struct metric_definition definition = {.origin = METRIC_HANDLER,
                                           .name = text_of(json_object_get(update, "name")),
                                           .unit = text_of(json_object_get(update, "unit")),
                                           .labels = labels,
                                           .label_count = count + 1,
                                           .detected = true};
    if (definition.name == NULL || definition.unit == NULL || !json_is_number(value) ||
        count >= METRIC_LABELS_MAX ||
        !parse_type(text_of(json_object_get(update, "type")), &definition.type))
        return;
    for (size_t i = 0; i < count; i++) {
        labels[i] = text_of(json_array_get(json_array_get(dimensions, i), 0));
        values[i] = text_of(json_array_get(json_array_get(dimensions, i), 1));
        if (labels[i] == NULL || values[i] == NULL)
            return;
    }
    labels[count] = "Hostname";
    values[count] = metrics->hostname;
    struct metric_family *family = auto_detect
                                       ? find_or_detect(metrics, &definition)
                                       : metrics_find(metrics, METRIC_HANDLER, definition.name);
    if (family == NULL)
        warn_once(owner, definition.name, auto_detect);
    metric_update_for(metric_owner_keep(owner, metric_series(family, values, count + 1)),
                      json_number_value(value), jsonx_str(json_object_get(update, "request_id")));
}

void catalog_record(struct metrics *metrics, struct metric_owner *owner, const json_t *updates,
                    bool auto_detect) {
    for (size_t i = 0; i < json_array_size(updates); i++)
        record_update(metrics, owner, json_array_get(updates, i), auto_detect);
}
