/* order: a wish for a model, and how it becomes a model's spec. */
#pragma once

#include "model/model.h"

/* Every text is owned, and NULL where the archive decides. */
struct order {
    char *url;
    char *name;
    char *handler;
    char *runtime;
    bool signed_for_s3;
    bool startup;
    bool found;                   /* In the store, by `load_models=all`, rather than named. */
    struct model_options options; /* From the management API. */

    /* For a model that a snapshot restores. */
    bool restored;
    char *version;
    bool is_default;
    bool loaded_at_startup;
    struct model_options saved;
};

struct order order_empty(void);
/* For an entry of `startup_models`. */
struct order order_from_item(const char *item);
void order_free(struct order *order);

/* Fills all of `spec` from its opened package, and logs what is ignored. Call model_spec_free
 * afterwards, whether or not it succeeds. */
bool order_resolve(const struct order *order, const struct config *config, struct model_spec *spec,
                   struct error *error);
