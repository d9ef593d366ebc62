/* pinning: what cpu_launcher_args asks for. They are the arguments of PyTorch's run_cpu launcher.
 */
#pragma once

#include "base/error.h"
#include "base/strlist.h"
#include "config/topology.h"

struct pinning {
    struct topology pool; /* The CPUs that workers are pinned to. Empty if pinning is off. */
    uint32_t share_max;   /* The most CPUs for one worker or rank. */
};

/* Narrows `pinning->pool`, which starts as the CPUs that the server may use. `arguments` may be
 * NULL. An argument that has no effect adds a warning, and an impossible value is an error. */
bool pinning_apply_arguments(struct pinning *pinning, const char *arguments,
                             struct strlist *warnings, struct error *error);
