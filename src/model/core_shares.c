#include "model/core_shares.h"

#include "base/mem.h"
#include "base/units.h"

struct node {
    uint32_t first;
    uint32_t cpus;
    uint32_t shares;
    uint32_t dealt;
};

static uint32_t find_nodes(const struct topology *pool, struct node *nodes) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        if (i == 0 || pool->cpus[i].node != pool->cpus[i - 1].node)
            nodes[count++].first = i;
        nodes[count - 1].cpus++;
    }
    return count;
}

/* The node on which one more share would be largest. */
static uint32_t roomiest(const struct node *nodes, uint32_t count, uint32_t rotation) {
    uint32_t best = rotation % count;
    for (uint32_t step = 1; step < count; step++) {
        uint32_t next = (rotation % count + step) % count;
        if ((uint64_t)nodes[next].cpus * (nodes[best].shares + 1) >
            (uint64_t)nodes[best].cpus * (nodes[next].shares + 1))
            best = next;
    }
    return best;
}

static struct core_share deal(struct node *node, uint32_t share_max) {
    uint32_t index = node->dealt++;
    if (node->shares >= node->cpus)
        return (struct core_share){node->first + index % node->cpus, 1};
    uint32_t used = (uint32_t)min_u64(node->cpus, (uint64_t)node->shares * share_max);
    uint32_t start = index * used / node->shares;
    return (struct core_share){node->first + start, (index + 1) * used / node->shares - start};
}

void core_shares_divide(const struct pinning *pinning, uint32_t rotation, struct core_share *shares,
                        uint32_t count) {
    struct node *nodes = mem_zeroed(pinning->pool.count * sizeof *nodes);
    uint32_t *homes = mem_zeroed(count * sizeof *homes);
    uint32_t node_count = find_nodes(&pinning->pool, nodes);
    CHECK(node_count > 0);
    for (uint32_t i = 0; i < count; i++) {
        homes[i] = roomiest(nodes, node_count, rotation);
        nodes[homes[i]].shares++;
    }
    for (uint32_t i = 0; i < count; i++)
        shares[i] = deal(&nodes[homes[i]], pinning->share_max);
    free(homes);
    free(nodes);
}
