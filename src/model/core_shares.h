/* core_shares: divides CPUs among a model's workers or ranks. No I/O. */
#pragma once

#include "config/pinning.h"

/* A run of the pool's CPUs, all on one NUMA node. */
struct core_share {
    uint32_t first;
    uint32_t count;
};

/* Fills `count` shares from a pool that is not empty. Shares overlap only when there are more of
 * them than CPUs. A share's node does not depend on `count`, so a worker stays near its memory when
 * others come and go. `rotation` picks among equal nodes, so that models can start on different
 * ones. */
void core_shares_divide(const struct pinning *pinning, uint32_t rotation, struct core_share *shares,
                        uint32_t count);
