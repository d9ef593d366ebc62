#include "serving/registry.h"

#include "base/task.h"
#include "model/stats.h"

struct leaving {
    struct list link;
    struct model *model; /* NULL once it has closed. */
    struct model_owner *owner;
    struct package package;
    struct registry_removal removal;
};

void registry_init(struct registry *registry, uv_loop_t *loop, const struct config *config,
                   struct metrics *metrics) {
    *registry = (struct registry){0};
    model_host_init(&registry->host, loop, config, metrics);
    model_stats_define(metrics);
    list_init(&registry->leaving);
}

void registry_free(struct registry *registry) {
    CHECK(registry->count == 0 && list_empty(&registry->leaving));
    model_host_free(&registry->host);
    free(registry->models);
}

size_t registry_versions(const struct registry *registry, struct str name, size_t *count) {
    size_t first = 0;
    for (size_t end = registry->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (str_compare(str_of(registry->models[middle]->spec.name), name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    *count = 0;
    while (first + *count < registry->count &&
           str_is(name, registry->models[first + *count]->spec.name))
        (*count)++;
    return first;
}

struct model *registry_find(const struct registry *registry, struct str name, struct str version,
                            struct error *error) {
    size_t count = 0;
    size_t first = registry_versions(registry, name, &count);
    for (size_t i = first; i < first + count; i++) {
        struct model *model = registry->models[i];
        if (version.ptr == NULL ? model->is_default : str_is(version, model->spec.version))
            return model;
    }
    if (count == 0)
        error_set(error, ERROR_NO_MODEL, "Model not found: %.*s", STR_ARG(name));
    else
        error_set(error, ERROR_NO_VERSION, "Model version: %.*s does not exist for model: %.*s",
                  STR_ARG(version), STR_ARG(name));
    return NULL;
}

const struct model *registry_translator(const struct registry *registry) {
    for (size_t i = 0; i < registry->count; i++) {
        if (registry->models[i]->is_default && registry->models[i]->spec.translates)
            return registry->models[i];
    }
    return NULL;
}

struct model *registry_add(struct registry *registry, struct model_spec *spec) {
    size_t count = 0;
    size_t index = registry_versions(registry, str_of(spec->name), &count);
    index += count;
    if (registry->count == registry->capacity) {
        registry->capacity = registry->capacity * 2 + 8;
        registry->models =
            mem_resize(registry->models, registry->capacity * sizeof(struct model *));
    }
    memmove(&registry->models[index + 1], &registry->models[index],
            (registry->count++ - index) * sizeof(struct model *));
    struct model *model = registry->models[index] = model_new(&registry->host, spec);
    model->is_default = count == 0;
    return model;
}

void registry_set_default(struct registry *registry, struct model *model) {
    size_t count = 0;
    size_t first = registry_versions(registry, str_of(model->spec.name), &count);
    bool needed = false;
    for (size_t i = first; i < first + count; i++) {
        needed = needed || registry->models[i]->needed_for_readiness;
        registry->models[i]->is_default = registry->models[i] == model;
    }
    /* Readiness follows a start-up model's name from one version to the next. */
    model->needed_for_readiness = needed;
}

static void delete_files(void *data) {
    struct leaving *leaving = data;
    package_remove(&leaving->package, leaving->removal.with_download);
}

static void on_deleted(void *data) {
    struct leaving *leaving = data;
    list_remove(&leaving->link);
    if (leaving->owner != NULL)
        leaving->owner->on_gone(leaving->owner);
    leaving->removal.done(leaving->removal.data);
    free(leaving);
}

static void on_model_closed(struct model *model, void *data) {
    struct leaving *leaving = data;
    uv_loop_t *loop = model->host->loop;
    leaving->package = model->spec.package;
    leaving->model = NULL;
    model_free(model);
    task_run(loop, delete_files, on_deleted, leaving);
}

void registry_remove(struct registry *registry, struct model *model,
                     struct registry_removal removal) {
    size_t count = 0;
    size_t first = registry_versions(registry, str_of(model->spec.name), &count);
    size_t index = first;
    while (registry->models[index] != model)
        index++;
    if (model->is_default && count > 1)
        registry_set_default(registry, registry->models[index == first ? first + 1 : first]);
    memmove(&registry->models[index], &registry->models[index + 1],
            (--registry->count - index) * sizeof(struct model *));

    struct leaving *leaving = mem_zeroed(sizeof *leaving);
    leaving->model = model;
    leaving->owner = model->spec.owner;
    leaving->removal = removal;
    list_append(&registry->leaving, &leaving->link);
    model_close(model, removal.grace_ns, on_model_closed, leaving);
}

void registry_hurry(struct registry *registry, uint64_t grace_ns) {
    LIST_EACH (link, &registry->leaving) {
        struct model *model = CONTAINER_OF(link, struct leaving, link)->model;
        if (model != NULL)
            model_hurry(model, grace_ns);
    }
}

bool registry_healthy(const struct registry *registry) {
    for (size_t i = 0; i < registry->count; i++) {
        const struct model *model = registry->models[i];
        struct sched_status status = model_status(model);
        int64_t healthy = 0;
        for (size_t state = 0; state < SCHED_WORKER_STATE_COUNT; state++)
            healthy += state != SCHED_WORKER_FAILED ? status.workers[state] : 0;
        if (model->is_default && !status.asleep && healthy < model->spec.options.min_workers)
            return false;
    }
    return true;
}

bool registry_ready(const struct registry *registry) {
    for (size_t i = 0; i < registry->count; i++) {
        const struct model *model = registry->models[i];
        if (model->is_default && model->needed_for_readiness &&
            model->spec.options.min_workers > 0 && !model_is_ready(model))
            return false;
    }
    return true;
}
