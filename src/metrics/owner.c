#include "metrics/owner.h"

#include "metrics/internal.h"

struct metric_series *metric_owner_keep(struct metric_owner *owner, struct metric_series *series) {
    if (series == NULL)
        return NULL;
    if (idmap_get(&owner->by_address, (uintptr_t)series) != NULL) {
        metric_forget(series); /* The owner holds it once already. */
    } else {
        idmap_put(&owner->by_address, (uintptr_t)series, series);
        buf_add_bytes(&owner->series, (const void *)&series, sizeof(struct metric_series *));
    }
    return series;
}

void metric_owner_leave(struct metric_owner *owner) {
    struct metric_series **series = (void *)owner->series.ptr;
    /* The series that depart last are the ones that stay. So go backwards, or a label with a value
     * for each user would push out the model's totals, which are made first. */
    for (size_t i = owner->by_address.count; i > 0; i--)
        metric_depart(series[i - 1]);
    idmap_free(&owner->by_address);
    buf_free(&owner->series);
    json_decref(owner->dropped);
    *owner = (struct metric_owner){0};
}
