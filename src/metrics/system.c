#include "metrics/system.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/task.h"
#include "metrics/probe.h"

struct system_monitor {
    uv_timer_t timer;
    struct metrics *metrics;
    system_pids_fn *list_pids;
    void *data;
    struct strlist script;
    struct strlist environment;
    json_t *memory;
    json_t *gpu_usage;
    atomic_bool stopped;
    bool probing;
    bool warned;

    /* While `probing`, only the task's thread may touch these. */
    struct probe probe;
    bool probed;
    struct error error;
};

static void on_closed(uv_handle_t *handle) {
    struct system_monitor *monitor = handle->data;
    strlist_free(&monitor->script);
    strlist_free(&monitor->environment);
    buf_free(&monitor->probe.pids);
    json_decref(monitor->memory);
    json_decref(monitor->gpu_usage);
    free(monitor);
}

static void record_sample(struct metrics *metrics, const json_t *sample) {
    const char *values[METRIC_LABELS_MAX];
    size_t count = 0;
    for (size_t i = 2; i < json_array_size(sample) && count + 1 < METRIC_LABELS_MAX; i++)
        values[count++] = json_string_value(json_array_get(sample, i));
    values[count++] = metrics_hostname(metrics);
    struct metric_family *family =
        metrics_find(metrics, METRIC_SERVER, json_string_value(json_array_get(sample, 0)));
    metric_update(metric_series(family, values, count),
                  json_number_value(json_array_get(sample, 1)));
}

static void run_probe(void *data) {
    struct system_monitor *monitor = data;
    monitor->probed = monitor->script.count > 0
                          ? probe_with_script(&monitor->probe, monitor->script.items,
                                              monitor->environment.items, &monitor->error)
                          : probe_machine(&monitor->probe, &monitor->error);
}

static void on_probed(void *data) {
    struct system_monitor *monitor = data;
    struct probe *probe = &monitor->probe;
    monitor->probing = false;
    json_decref(monitor->memory);
    json_decref(monitor->gpu_usage);
    monitor->memory = probe->memory;
    monitor->gpu_usage = probe->gpu_usage;
    if (atomic_load(&monitor->stopped)) {
        uv_close((uv_handle_t *)&monitor->timer, on_closed);
    } else {
        for (size_t i = 0; i < json_array_size(probe->samples); i++)
            record_sample(monitor->metrics, json_array_get(probe->samples, i));
        if (!monitor->probed && !monitor->warned)
            log_warn("Some system metrics are missing: %s", monitor->error.message);
        monitor->warned = !monitor->probed;
    }
    json_decref(probe->samples);
}

static void on_timer(uv_timer_t *timer) {
    struct system_monitor *monitor = timer->data;
    if (monitor->probing)
        return;
    monitor->probing = true;
    monitor->probe.pids.len = 0;
    monitor->list_pids(monitor->data, &monitor->probe.pids);
    monitor->probe.samples = json_array();
    monitor->probe.memory = json_object();
    monitor->probe.gpu_usage = json_object();
    task_run(timer->loop, run_probe, on_probed, monitor);
}

struct system_monitor *system_monitor_start(uv_loop_t *loop, const struct config *config,
                                            struct metrics *metrics, char *const *environment,
                                            system_pids_fn *list_pids, void *data) {
    struct system_monitor *monitor = mem_zeroed(sizeof *monitor);
    monitor->metrics = metrics;
    monitor->list_pids = list_pids;
    monitor->data = data;
    monitor->probe.gpu_count = config->gpu_count;
    monitor->probe.cancelled = &monitor->stopped;
    if (config->system_metrics_cmd != NULL) {
        strlist_add(&monitor->script, "%s", config->python);
        for (struct str rest = str_of(config->system_metrics_cmd); rest.len > 0;) {
            struct str word = str_cut(&rest, ' ');
            if (word.len > 0)
                strlist_add(&monitor->script, "%.*s", STR_ARG(word));
        }
        for (; *environment != NULL; environment++)
            strlist_add(&monitor->environment, "%s", *environment);
    }
    CHECK(uv_timer_init(loop, &monitor->timer) == 0);
    monitor->timer.data = monitor;
    uv_timer_start(&monitor->timer, on_timer, 0, (uint64_t)config->metric_time_interval * 1000);
    return monitor;
}

void system_monitor_stop(struct system_monitor *monitor) {
    if (monitor == NULL)
        return;
    atomic_store(&monitor->stopped, true);
    uv_timer_stop(&monitor->timer);
    if (!monitor->probing)
        uv_close((uv_handle_t *)&monitor->timer, on_closed);
}

static json_t *find_by_number(const json_t *object, int number) {
    char *key = mem_format("%d", number);
    json_t *value = json_object_get(object, key);
    free(key);
    return value;
}

int64_t system_monitor_memory_bytes(const struct system_monitor *monitor, int pid) {
    return monitor != NULL ? json_integer_value(find_by_number(monitor->memory, pid)) : 0;
}

const char *system_monitor_gpu_usage(const struct system_monitor *monitor, int gpu) {
    return monitor != NULL ? json_string_value(find_by_number(monitor->gpu_usage, gpu)) : NULL;
}
