/* model_pins: with cpu_launcher_enable, gives each worker of a model its own CPUs.
 *
 * A model that wants N workers has N places, and the CPUs are divided among the places. A worker
 * keeps its place for as long as it can, because the place decides its NUMA node. */
#include "base/log.h"
#include "base/units.h"
#include "model/core_shares.h"
#include "model/model_internal.h"

/* With the type `custom`, the handler starts any ranks itself, so the worker has one share. */
static uint32_t count_ranks(const struct model *model) {
    const struct model_options *options = &model->spec.options;
    return options->parallel_level > 0 && !str_is(str_of(options->parallel_type), "custom")
               ? (uint32_t)options->parallel_level
               : 1;
}

static bool needs_place(const struct model_slot *slot) {
    enum sched_worker_state state = sched_worker_state(slot->model->sched, slot->id);
    return state != SCHED_WORKER_STOPPING && state != SCHED_WORKER_FAILED;
}

/* The oldest worker in a place keeps it, and the others take the empty places. If none is empty, as
 * while one worker replaces another, they share. */
static void assign_places(struct model *model, uint32_t places) {
    struct model_slot **holders = (struct model_slot **)mem_zeroed(places * sizeof *holders);
    LIST_EACH (link, &model->slots) {
        struct model_slot *slot = CONTAINER_OF(link, struct model_slot, link);
        if (needs_place(slot) && slot->place < places && holders[slot->place] == NULL)
            holders[slot->place] = slot;
    }
    uint32_t empty = 0;
    LIST_EACH (link, &model->slots) {
        struct model_slot *slot = CONTAINER_OF(link, struct model_slot, link);
        if (!needs_place(slot) || (slot->place < places && holders[slot->place] == slot))
            continue;
        while (empty < places && holders[empty] != NULL)
            empty++;
        slot->place = empty < places ? empty++ : slot->place % places;
    }
    free((void *)holders);
}

static void move_worker(const struct model_slot *slot) {
    if (slot->worker == NULL || worker_pid(slot->worker) < 0)
        return;
    uint32_t ranks = count_ranks(slot->model);
    affinity_move(&slot->model->host->affinity, worker_pid(slot->worker), slot->cpus, ranks);
    struct buf text = {0};
    for (uint32_t rank = 0; rank < ranks; rank++) {
        buf_add(&text, rank > 0 ? STR("; ") : STR(""));
        topology_format_list(&text, &slot->cpus[rank]);
    }
    log_info("%s is pinned to CPUs %s", slot->label, buf_cstr(&text));
    buf_free(&text);
}

static void give_shares(struct model_slot *slot, const struct core_share *shares, uint32_t ranks) {
    const struct topology *pool = &slot->model->host->config->pinning.pool;
    cpu_set_t *cpus = mem_zeroed(ranks * sizeof *cpus);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        for (uint32_t i = 0; i < shares[rank].count; i++)
            CPU_SET(pool->cpus[shares[rank].first + i].id, &cpus[rank]);
    }
    bool changed = slot->cpus != NULL && memcmp(slot->cpus, cpus, ranks * sizeof *cpus) != 0;
    free(slot->cpus);
    slot->cpus = cpus;
    slot->cpu_count = shares[0].count;
    if (changed)
        move_worker(slot);
}

void model_pins_update(struct model *model) {
    const struct pinning *pinning = &model->host->config->pinning;
    if (pinning->pool.count == 0)
        return;
    uint32_t places = model_status(model).wanted;
    if (places == 0 || (places == model->places && !model->slots_changed))
        return;
    if (model->places == 0)
        model->rotation = model->host->pinned_models++;
    model->places = places;
    model->slots_changed = false;
    model->threads = 0;
    assign_places(model, places);
    uint32_t ranks = count_ranks(model);
    struct core_share *shares = mem_zeroed((size_t)places * ranks * sizeof *shares);
    core_shares_divide(pinning, model->rotation, shares, places * ranks);
    LIST_EACH (link, &model->slots) {
        struct model_slot *slot = CONTAINER_OF(link, struct model_slot, link);
        if (needs_place(slot))
            give_shares(slot, &shares[(size_t)slot->place * ranks], ranks);
    }
    free(shares);
}

void model_pins_on_start(void *owner, int pid) {
    const struct model_slot *slot = owner;
    if (slot->cpus != NULL)
        affinity_start(pid, slot->cpus, count_ranks(slot->model));
}

void model_pins_on_loaded(const struct model_slot *slot) {
    if (slot->cpus != NULL)
        move_worker(slot);
}

json_t *model_pins_describe_ranks(const struct model_slot *slot) {
    if (slot->cpus == NULL || slot->model->spec.options.parallel_level == 0)
        return json_null();
    json_t *ranks = json_array();
    for (uint32_t rank = 0; rank < count_ranks(slot->model); rank++) {
        json_t *ids = json_array();
        for (uint32_t id = 0; id < CPU_SETSIZE; id++) {
            if (CPU_ISSET(id, &slot->cpus[rank]))
                json_array_append_new(ids, json_integer(id));
        }
        json_array_append_new(ranks, ids);
    }
    return ranks;
}
