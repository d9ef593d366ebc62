#include "base/log.h"
#include "base/text.h"
#include "manager/change.h"
#include "manager/snapshot.h"

/* Packages open in parallel but are admitted in order, since the first version is the default. */
struct startup {
    struct operation operation;
    size_t count;
    size_t admitted; /* Or refused. */
    struct entry {
        struct fetch fetch;
        bool fetched;
    } entries[];
};

static void on_undone(struct fetch *fetch) {
    fetch_free(fetch);
    operation_release(fetch->data);
}

/* TorchServe starts without a model that fails. A replica would then count as ready, and replace
 * those that work. But a folder in the store may be no model at all, as lost+found is not. */
static bool is_indispensable(const struct config *config, const struct order *order) {
    struct str url = str_of(order->url);
    bool is_stray_folder = order->found && config_store_stem(url).len == url.len;
    return (config->mode == CONFIG_SERVE || config->platform == PLATFORM_KSERVE) &&
           !is_stray_folder;
}

static void report(struct operation *operation, const struct fetch *fetch) {
    const struct order *order = &fetch->order;
    const struct error *error = &fetch->error;
    const struct config *config = operation->manager->registry.host.config;
    if (operation->manager->registry.host.stopping)
        return;
    if (order->restored && config->restored == NULL && error->code == ERROR_NO_MODEL) {
        operation_fail(operation, error);
        error_wrap(&operation->error, ERROR_NO_MODEL,
                   "Model archive file for model :%s, version :%s not found in model store",
                   order->name, order->version);
    } else if (error->code == ERROR_CONFLICT) {
        log_info("Skipping %s: %s", order->url, error->message);
    } else if (is_indispensable(config, order) && !operation->failed) {
        operation_fail(operation, error);
        error_wrap(&operation->error, error->code, "Failed to load model: %s", order->url);
    } else {
        log_message(order->restored ? LOG_LEVEL_WARN : LOG_LEVEL_ERROR,
                    "Failed to load model: %s: %s%s%s", order->url, ERROR_ARG(error));
    }
}

static void admit(struct operation *operation, struct fetch *fetch) {
    struct manager *manager = operation->manager;
    struct model *model = manager_admit(manager, fetch);
    if (model == NULL) {
        report(operation, fetch);
        /* Another entry may be using the same download. */
        fetch->spec.package.downloaded &= fetch->error.code != ERROR_CONFLICT;
        operation_hold(operation);
        fetcher_undo(fetch, on_undone);
        return;
    }
    model->needed_for_readiness = true;
    if (fetch->order.is_default)
        registry_set_default(&manager->registry, model);
    fetch_free(fetch);
}

static void warn_of_unused_settings(const struct registry *registry) {
    const char *name = NULL;
    json_t *versions = NULL;
    json_object_foreach (registry->host.config->model_settings, name, versions) {
        size_t count = 0;
        registry_versions(registry, str_of(name), &count);
        struct text_nearest nearest = {.typed = str_of(name)};
        for (size_t i = 0; count == 0 && i < registry->count; i++)
            text_nearest_offer(&nearest, registry->models[i]->spec.name);
        if (count == 0)
            log_warn("The models setting names %s, which is not loaded%s%s", name,
                     nearest.name != NULL ? "; the nearest that is loaded is " : "",
                     nearest.name != NULL ? nearest.name : "");
    }
}

static void finish(struct startup *startup) {
    struct operation *operation = &startup->operation;
    struct manager *manager = operation->manager;
    const struct registry *registry = &manager->registry;
    if (!operation->failed && registry->host.config->mode == CONFIG_SERVE && startup->count > 0 &&
        registry->count == 0)
        operation->failed =
            !error_set(&operation->error, ERROR_NO_MODEL, "No model could be loaded");
    if (!operation->failed && !registry->host.stopping) {
        warn_of_unused_settings(registry);
        manager->started = true;
        operation_save(operation, "startup");
    }
    operation_release(operation);
}

static void on_fetched(struct fetch *fetch) {
    struct startup *startup = fetch->data;
    CONTAINER_OF(fetch, struct entry, fetch)->fetched = true;
    while (startup->admitted < startup->count && startup->entries[startup->admitted].fetched)
        admit(&startup->operation, &startup->entries[startup->admitted++].fetch);
    if (startup->admitted == startup->count)
        finish(startup);
}

void manager_start(struct manager *manager, struct caller caller) {
    const struct config *config = manager->registry.host.config;
    if (config->workflow_store != NULL)
        scratch_sweep(config->workflow_store);
    struct buf orders = {0};
    struct error error;
    bool ok = config->model_snapshot == NULL ||
              snapshot_parse(str_of(config->model_snapshot), &orders, &error);
    for (size_t i = 0; i < config->startup_models.count; i++) {
        struct order order = order_from_item(config->startup_models.items[i]);
        buf_add_bytes(&orders, &order, sizeof order);
    }
    size_t count = orders.len / sizeof(struct order);
    struct startup *startup =
        operation_begin(manager, caller, sizeof *startup + count * sizeof(struct entry));
    startup->count = count;
    for (size_t i = 0; i < count; i++) {
        struct fetch *fetch = &startup->entries[i].fetch;
        *fetch = (struct fetch){.done = on_fetched, .data = startup};
        memcpy(&fetch->order, orders.ptr + i * sizeof fetch->order, sizeof fetch->order);
        if (ok)
            fetcher_start(&manager->fetcher, fetch);
        else
            fetch_free(fetch);
    }
    buf_free(&orders);
    if (!ok)
        operation_fail(&startup->operation, &error);
    if (!ok || count == 0)
        finish(startup);
}
