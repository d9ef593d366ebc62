#include "base/log.h"
#include "manager/change.h"

#include <inttypes.h>

#define REGISTRATIONS_PENDING_MAX 256

struct registration {
    struct operation operation;
    struct fetch fetch;
    struct model *model;
    bool synchronous;
};

struct model *manager_admit(struct manager *manager, struct fetch *fetch) {
    struct model_spec *spec = &fetch->spec;
    struct error *error = &fetch->error;
    if (!manager_check_open(manager, error) || !fetch->ok ||
        !order_resolve(&fetch->order, manager->registry.host.config, spec, error))
        return NULL;
    if (registry_find(&manager->registry, str_of(spec->name), str_of(spec->version), error)) {
        error_set(error, ERROR_CONFLICT, "Model version %s is already registered for model %s",
                  spec->version, spec->name);
        return NULL;
    }
    log_info("Registered model %s %s, with %" PRId64 " worker%s", spec->name, spec->version,
             spec->options.min_workers, spec->options.min_workers == 1 ? "" : "s");
    return registry_add(&manager->registry, spec);
}

static void on_workers(void *data, enum model_wait_result result, const struct error *error) {
    struct registration *registration = data;
    struct operation *operation = &registration->operation;
    struct model *model = registration->model;
    if (error == NULL) {
        model->provisional = false;
        operation_save(operation, "snapshot");
    } else {
        operation_fail(operation, error);
    }
    if (error != NULL && result == MODEL_LOAD_FAILED) {
        error_wrap(&operation->error, error->code,
                   "Failed to start workers for model %s version: %s", model->spec.name,
                   model->spec.version);
        if (!model->closing)
            operation_remove(operation, model, 0, true);
    }
    operation_release(operation);
}

static void on_undone(struct fetch *fetch) {
    fetch_free(fetch);
    operation_release(fetch->data);
}

static void on_fetched(struct fetch *fetch) {
    struct registration *registration = fetch->data;
    struct operation *operation = &registration->operation;
    struct model *model = registration->model = manager_admit(operation->manager, fetch);
    if (model == NULL) {
        operation_fail(operation, &fetch->error);
        fetcher_undo(fetch, on_undone);
        return;
    }
    fetch_free(fetch);
    int64_t workers = model->spec.options.min_workers;
    model->provisional = workers > 0 && registration->synchronous;
    if (workers > 0 && !registration->synchronous)
        operation_succeed(operation, 202, "Processing worker updates...");
    else
        operation_succeed(operation, 200,
                          "Model \"%s\" Version: %s registered with %" PRId64 " initial workers%s",
                          model->spec.name, model->spec.version, workers,
                          workers > 0 ? ""
                                      : ". Use scale workers API to add workers for the model.");
    if (model->provisional)
        model_wait(model, on_workers, operation_hold(operation));
    else
        operation_save(operation, "snapshot");
    operation_release(operation);
}

bool manager_check_order(const struct manager *manager, const struct order *order,
                         struct error *error) {
    if (order->url == NULL)
        return error_set(error, ERROR_BAD_REQUEST, "Parameter url is required.");
    if (order->runtime != NULL && !manifest_is_runtime(order->runtime))
        return error_set(error, ERROR_BAD_REQUEST, "Invalid RuntimeType value: %s", order->runtime);
    if (manager->fetcher.pending >= REGISTRATIONS_PENDING_MAX)
        return error_set(error, ERROR_UNAVAILABLE,
                         "The limit of %d registrations under way has been reached.",
                         REGISTRATIONS_PENDING_MAX);
    return manager_check_open(manager, error) &&
           (order->options.min_workers == OPTION_UNSET ||
            manager_check_workers(order->options.min_workers, error));
}

void manager_register(struct manager *manager, struct order *order, bool synchronous,
                      struct caller caller) {
    struct registration *registration = operation_begin(manager, caller, sizeof *registration);
    struct operation *operation = &registration->operation;
    registration->synchronous = synchronous;
    registration->fetch = (struct fetch){.order = *order, .done = on_fetched, .data = registration};
    operation->failed = !manager_check_order(manager, order, &operation->error);
    if (operation->failed)
        on_undone(&registration->fetch);
    else
        fetcher_start(&manager->fetcher, &registration->fetch);
}
