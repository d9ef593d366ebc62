/* model_threads: divides the cores among CPU workers. A model shares the cores only with models
 * that recently ran a batch, so an idle model takes nothing from the others. */
#include "base/units.h"
#include "model/model_internal.h"

#define AT_WORK_NS (10 * NS_PER_S)
#define RECOUNT_NS (100 * NS_PER_MS)

static bool is_divided(const struct model *model) {
    const struct model_options *options = &model->spec.options;
    return model->host->divides_cores && options->device == MODEL_DEVICE_CPU &&
           options->parallel_level == 0;
}

/* Counts the workers that the scheduler wants, not those that exist. A worker that is only
 * replacing another, or is stopping, needs no share of its own. */
static uint32_t count_workers(const struct model *model) {
    return (uint32_t)max_u64(model_status(model).wanted, 1);
}

uint32_t model_threads_share(struct model *model, uint64_t now_ns) {
    if (!is_divided(model))
        return 0;
    uint32_t workers = count_workers(model);
    LIST_EACH (link, &model->host->at_work) {
        struct model *other = CONTAINER_OF(link, struct model, work_link);
        if (now_ns - other->counted_ns >= AT_WORK_NS)
            list_remove(link);
        else if (other != model)
            workers += count_workers(other);
    }
    return (uint32_t)max_u64(model->host->config->core_count / workers, 1);
}

void model_threads_update(struct model_slot *slot, uint64_t now_ns) {
    struct model *model = slot->model;
    if (slot->threads == 0)
        return;
    if (model->threads == 0 || now_ns - model->counted_ns >= RECOUNT_NS) {
        model->counted_ns = now_ns;
        list_remove(&model->work_link);
        list_append(&model->host->at_work, &model->work_link);
        model->threads = model_threads_share(model, now_ns);
    }
    if (slot->threads != model->threads)
        worker_set_threads(slot->worker, model->threads);
    slot->threads = model->threads;
}
