/* spec: what a registration decided about one version of a model. */
#pragma once

#include "config/model_options.h"
#include "store/package.h"
#include "store/traits.h"

/* What a model is a part of. Such a model stays out of snapshots. */
struct model_owner {
    void (*on_gone)(struct model_owner *owner); /* The model's workers and files are gone. */
};

/* The first five texts are owned. */
struct model_spec {
    char *name;
    char *version;
    char *url; /* NULL for a workflow's function. */
    char *handler;
    char *runtime;
    const char *envelope; /* Part of the config, or NULL. */
    bool handler_overridden;
    bool signed_for_s3;
    bool loaded_at_startup;
    bool native;               /* Its workers are flambeau-onnx. */
    bool unlisted;             /* A workflow's function, which lists of models leave out. */
    struct model_owner *owner; /* NULL unless it is a workflow's node. */
    struct traits traits;
    struct model_options options;
    struct package package;
};

/* Frees the texts, and not the package. */
static inline void model_spec_free(struct model_spec *spec) {
    free(spec->name);
    free(spec->version);
    free(spec->url);
    free(spec->handler);
    free(spec->runtime);
}
