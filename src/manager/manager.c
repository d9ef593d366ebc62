#include "manager/manager.h"

#include "base/log.h"
#include "base/units.h"
#include "manager/change.h"
#include "manager/snapshot_writer.h"

#include <inttypes.h>

void manager_init(struct manager *manager, uv_loop_t *loop, const struct config *config,
                  struct metrics *metrics) {
    *manager = (struct manager){0};
    registry_init(&manager->registry, loop, config, metrics);
    fetcher_init(&manager->fetcher, &manager->registry.host);
    list_init(&manager->workflows);
    manager->saver = saver_new(&manager->registry);
}

void manager_free(struct manager *manager) {
    CHECK(manager->busy == 0 && list_empty(&manager->workflows));
    saver_free(manager->saver);
    registry_free(&manager->registry);
}

void manager_stop(struct manager *manager, uint64_t grace_ns, void (*done)(void *data),
                  void *data) {
    struct registry *registry = &manager->registry;
    struct operation *operation = operation_begin(manager, (struct caller){0}, sizeof *operation);
    registry->host.stopping = true;
    atomic_store(&manager->fetcher.cancelled, true);
    manager->on_stopped = done;
    manager->stopped_data = data;
    /* A snapshot of half a start-up would lose the other models for good. */
    if (manager->started)
        operation_save(operation, "shutdown");
    registry_hurry(registry, grace_ns);
    LIST_EACH (link, &manager->workflows) {
        struct workflow *workflow = CONTAINER_OF(link, struct workflow, link);
        if (!workflow->provisional) /* Or else its registration fails, and removes it. */
            operation_remove_workflow(operation, workflow, grace_ns);
    }
    while (registry->count > 0) {
        struct model *model = registry->models[registry->count - 1];
        bool forgotten = model->provisional || model->spec.owner != NULL;
        operation_remove(operation, model, grace_ns, forgotten && model->spec.package.downloaded);
    }
    operation_release(operation);
}

bool manager_check_open(const struct manager *manager, struct error *error) {
    return !manager->registry.host.stopping ||
           error_set(error, ERROR_UNAVAILABLE, "The server is shutting down.");
}

bool manager_check_workers(int64_t count, struct error *error) {
    return (count >= 0 && count <= MODEL_WORKERS_MAX) ||
           error_set(error, ERROR_BAD_REQUEST, "The number of workers must be from 0 to %d.",
                     MODEL_WORKERS_MAX);
}

/* On failure, fails the operation and returns NULL. */
static struct model *find_model(struct operation *operation, struct str name, struct str version) {
    struct model *model =
        manager_check_open(operation->manager, &operation->error)
            ? registry_find(&operation->manager->registry, name, version, &operation->error)
            : NULL;
    operation->failed = model == NULL;
    return model;
}

void manager_unregister(struct manager *manager, struct str name, struct str version,
                        struct caller caller) {
    struct operation *operation = operation_begin(manager, caller, sizeof *operation);
    struct model *model = find_model(operation, name, version);
    size_t versions = 0;
    registry_versions(&manager->registry, name, &versions);
    if (model != NULL && model->is_default && versions > 1) {
        operation->failed =
            !error_set(&operation->error, ERROR_DEFAULT_VERSION,
                       "Cannot remove default version for model %s", model->spec.name);
    } else if (model != NULL) {
        log_info("Unregistering model %s %s", model->spec.name, model->spec.version);
        operation_succeed(operation, 200, "Model \"%s\" unregistered", model->spec.name);
        int64_t grace_s = manager->registry.host.config->unregister_model_timeout;
        operation_remove(operation, model, to_ns(grace_s, NS_PER_S), true);
        operation_save(operation, "snapshot");
    }
    operation_release(operation);
}

void manager_set_default(struct manager *manager, struct str name, struct str version,
                         struct caller caller) {
    struct operation *operation = operation_begin(manager, caller, sizeof *operation);
    struct model *model = find_model(operation, name, version);
    if (model != NULL) {
        log_info("The default version of %s is now %s", model->spec.name, model->spec.version);
        registry_set_default(&manager->registry, model);
        operation_succeed(operation, 200,
                          "Default version successfully updated for model \"%s\" to \"%s\"",
                          model->spec.name, model->spec.version);
        operation_save(operation, "snapshot");
    } else if (operation->error.code == ERROR_NO_VERSION) {
        error_set(&operation->error, ERROR_NO_VERSION,
                  "Model version %.*s does not exist for model %.*s", STR_ARG(version),
                  STR_ARG(name));
    }
    operation_release(operation);
}

struct scale_operation {
    struct operation operation;
    const struct model *model;
    int64_t min_workers;
    bool version_named;
};

static void on_scaled(void *data, enum model_wait_result result, const struct error *error) {
    struct scale_operation *scale = data;
    struct operation *operation = &scale->operation;
    const struct model_spec *spec = &scale->model->spec;
    if (error != NULL) {
        operation_fail(operation, error);
        if (result == MODEL_LOAD_FAILED)
            error_wrap(&operation->error, error->code,
                       "Failed to start workers for model %s version: %s", spec->name,
                       scale->version_named ? spec->version : "null");
    } else if (result == MODEL_SHORT || spec->options.min_workers < scale->min_workers) {
        operation_succeed(operation, 206, "Workers scaling in progress...");
    } else {
        operation_succeed(operation, 200, "Workers scaled to %" PRId64 " for model: %s%s%s",
                          scale->min_workers, spec->name, scale->version_named ? ", version: " : "",
                          scale->version_named ? spec->version : "");
    }
    operation_release(operation);
}

void manager_scale(struct manager *manager, struct str name, struct str version,
                   struct scaling scaling, struct caller caller) {
    struct scale_operation *scale = operation_begin(manager, caller, sizeof *scale);
    struct operation *operation = &scale->operation;
    if (scaling.max_workers < scaling.min_workers)
        operation->failed = !error_set(&operation->error, ERROR_BAD_REQUEST,
                                       "max_worker cannot be less than min_worker.");
    struct model *model = operation->failed ? NULL : find_model(operation, name, version);
    operation->failed =
        model == NULL || !manager_check_workers(scaling.min_workers, &operation->error);
    if (model != NULL && !operation->failed) {
        model_scale(model, (uint32_t)scaling.min_workers, (uint32_t)scaling.max_workers);
        operation_succeed(operation, 202, "Processing worker updates...");
        scale->model = model;
        scale->min_workers = model->spec.options.min_workers;
        scale->version_named = version.ptr != NULL;
        if (scaling.synchronous)
            model_wait(model, on_scaled, operation_hold(operation));
        operation_save(operation, "snapshot");
    }
    operation_release(operation);
}
