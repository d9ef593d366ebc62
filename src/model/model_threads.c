/* model_threads: divides the cores among CPU workers. A model shares the cores only with models
 * that recently ran a batch, so an idle model takes nothing from the others. */
#include "base/units.h"
#include "model/model_internal.h"

#define AT_WORK_NS (10 * NS_PER_S)
#define RECOUNT_NS (100 * NS_PER_MS)

/* A GPU worker is given a number of threads only to fit the CPUs that it is pinned to. */
static bool is_divided(const struct model_slot *slot) {
    const struct model_options *options = &slot->model->spec.options;
    return slot->model->host->divides_cores && options->parallel_level == 0 &&
           (options->device == MODEL_DEVICE_CPU || slot->cpus != NULL);
}

/* Counts the workers that the scheduler wants, not those that exist. A worker that is only
 * replacing another, or is stopping, needs no share of its own. */
static uint32_t count_workers(const struct model *model) {
    return (uint32_t)max_u64(model_status(model).wanted, 1);
}

static uint32_t even_share(const struct model *model, uint64_t now_ns) {
    uint32_t workers = count_workers(model);
    LIST_EACH (link, &model->host->at_work) {
        struct model *other = CONTAINER_OF(link, struct model, work_link);
        if (now_ns - other->counted_ns >= AT_WORK_NS)
            list_remove(link);
        else if (other != model)
            workers += count_workers(other);
    }
    const struct config *config = model->host->config;
    uint32_t pool = config->pinning.pool.count;
    uint64_t cores = pool > 0 ? min_u64(pool, config->cpu_count) : config->core_count;
    return (uint32_t)max_u64(cores / workers, 1);
}

static uint32_t fit_to_pins(const struct model_slot *slot, uint32_t threads) {
    return slot->cpus != NULL ? (uint32_t)min_u64(threads, slot->cpu_count) : threads;
}

uint32_t model_threads_share(const struct model_slot *slot, uint64_t now_ns) {
    return is_divided(slot) ? fit_to_pins(slot, even_share(slot->model, now_ns)) : 0;
}

void model_threads_update(struct model_slot *slot, uint64_t now_ns) {
    struct model *model = slot->model;
    if (slot->threads == 0)
        return;
    if (model->threads == 0 || now_ns - model->counted_ns >= RECOUNT_NS) {
        model->counted_ns = now_ns;
        list_remove(&model->work_link);
        if (model->spec.options.device == MODEL_DEVICE_CPU)
            list_append(&model->host->at_work, &model->work_link);
        model->threads = even_share(model, now_ns);
    }
    uint32_t threads = fit_to_pins(slot, model->threads);
    if (slot->threads != threads)
        worker_set_threads(slot->worker, threads);
    slot->threads = threads;
}
