/* metric_owner: the series that one model has reported, which leave when the model does.
 *
 * A series that has lost its last owner is departed. It stays until a scrape has shown its final
 * value, or until METRIC_DEPARTED_MAX newer ones have departed. */
#pragma once

#include "base/idmap.h"
#include "metrics/metrics.h"

/* Zero-initialise it. */
struct metric_owner {
    struct idmap by_address;
    struct buf series; /* Pointers to the same series, in the order of their first use. */
    /* Names of the handler's metrics that were dropped, so that each is warned of once. */
    json_t *dropped;
};

/* Takes over a series that metric_series returned, and returns it. It stays valid until
 * metric_owner_leave. */
struct metric_series *metric_owner_keep(struct metric_owner *owner, struct metric_series *series);
/* Releases all of the owner's series, and frees what the owner holds. */
void metric_owner_leave(struct metric_owner *owner);
