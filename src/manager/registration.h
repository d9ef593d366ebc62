/* registration: which model someone asked to register, and how that becomes a model spec. */
#pragma once

#include "model/model.h"

/* Every text is owned, and NULL where the archive decides. */
struct registration {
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

struct registration registration_empty(void);
/* For an entry of `startup_models`. */
struct registration registration_from_item(const char *item);
void registration_free(struct registration *registration);

/* Fills all of `spec` from its opened package, and logs what is ignored. Call model_spec_free
 * afterwards, whether or not it succeeds. */
bool registration_resolve(const struct registration *registration, const struct config *config,
                          struct model_spec *spec, struct error *error);
