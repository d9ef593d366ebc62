/* kserve: what KServe expects of a model server, whatever its settings say. */
#pragma once

#include "config/config.h"

/* Reserves the two ports that KServe needs, and moves any other listener off them. Also sets
 * shutdown defaults that suit a pod. `values` holds the settings that the operator gave. */
void kserve_adapt(struct config *config, const json_t *values);
