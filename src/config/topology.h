/* topology: which core and which NUMA node each CPU belongs to. A CPU is one hardware thread. */
#pragma once

#include "base/buf.h"

#include <sched.h>

struct topology_cpu {
    uint32_t node;
    uint32_t core; /* Named by the id of its first CPU. */
    uint32_t id;
};

struct topology {
    struct topology_cpu *cpus; /* Ordered by node, then by core, then by id. */
    uint32_t count;
};

/* Describes the CPUs in `usable`. It blocks. `root` goes before every path, and is "" outside
 * tests. Where the system does not say, each CPU is a core of its own on node 0. */
void topology_read(struct topology *topology, const char *root, const cpu_set_t *usable);
/* Keeps only the first CPU of each core. */
void topology_drop_siblings(struct topology *topology);
void topology_free(struct topology *topology);

/* Reads a list such as "0-3,8". False if it is malformed, or has an id of CPU_SETSIZE or more. */
bool topology_parse_list(struct str list, cpu_set_t *set);
void topology_format_list(struct buf *out, const cpu_set_t *set);
