#include "config/topology.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"

static uint32_t core_of(const char *folder, uint32_t id) {
    char *path = mem_format("%s/topology/thread_siblings_list", folder);
    struct buf list = {0};
    struct error ignored;
    uint32_t core = fs_read(path, KIB, &list, &ignored) && list.len > 0
                        ? (uint32_t)strtoul(buf_cstr(&list), NULL, 10)
                        : id;
    buf_free(&list);
    free(path);
    return core;
}

/* A CPU's folder holds a link that is named after its node. */
static uint32_t node_of(const char *folder) {
    struct strlist names = {0};
    fs_list(folder, &names);
    int64_t node = 0;
    for (size_t i = 0; i < names.count; i++) {
        struct str name = str_of(names.items[i]);
        if (str_starts(name, "node") && str_to_int(str_skip(name, strlen("node")), &node))
            break;
    }
    strlist_free(&names);
    return (uint32_t)node;
}

static int compare_cpus(const void *left, const void *right) {
    const struct topology_cpu *a = left;
    const struct topology_cpu *b = right;
    if (a->node != b->node)
        return a->node < b->node ? -1 : 1;
    if (a->core != b->core)
        return a->core < b->core ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

void topology_read(struct topology *topology, const char *root, const cpu_set_t *usable) {
    *topology = (struct topology){.cpus = mem_zeroed(CPU_SETSIZE * sizeof *topology->cpus)};
    for (uint32_t id = 0; id < CPU_SETSIZE; id++) {
        if (!CPU_ISSET(id, usable))
            continue;
        char *folder = mem_format("%s/sys/devices/system/cpu/cpu%u", root, id);
        topology->cpus[topology->count++] =
            (struct topology_cpu){node_of(folder), core_of(folder, id), id};
        free(folder);
    }
    qsort(topology->cpus, topology->count, sizeof *topology->cpus, compare_cpus);
}

void topology_drop_siblings(struct topology *topology) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < topology->count; i++) {
        if (kept == 0 || topology->cpus[i].core != topology->cpus[kept - 1].core)
            topology->cpus[kept++] = topology->cpus[i];
    }
    topology->count = kept;
}

void topology_free(struct topology *topology) {
    free(topology->cpus);
    *topology = (struct topology){0};
}

bool topology_parse_list(struct str list, cpu_set_t *set) {
    CPU_ZERO(set);
    while (list.ptr != NULL) {
        struct str range = str_cut(&list, ',');
        struct str start = str_cut(&range, '-');
        int64_t first = 0;
        int64_t last = 0;
        if (!str_to_int(start, &first) || !str_to_int(range.ptr != NULL ? range : start, &last) ||
            last < first || last >= CPU_SETSIZE)
            return false;
        for (int64_t id = first; id <= last; id++)
            CPU_SET((size_t)id, set);
    }
    return true;
}

void topology_format_list(struct buf *out, const cpu_set_t *set) {
    const char *separator = "";
    for (uint32_t id = 0; id < CPU_SETSIZE; id++) {
        if (!CPU_ISSET(id, set))
            continue;
        uint32_t first = id;
        while (id + 1 < CPU_SETSIZE && CPU_ISSET(id + 1, set))
            id++;
        buf_format(out, "%s%u", separator, first);
        if (id > first)
            buf_format(out, "-%u", id);
        separator = ",";
    }
}
