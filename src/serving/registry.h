/* registry: the models that the server has, by name and version. */
#pragma once

#include "model/model.h"

struct registry {
    struct model_host host;
    struct model **models; /* Sorted by name, and within a name by age. */
    size_t count;
    size_t capacity;
    struct list leaving; /* Removed, and still draining or being deleted. */
};

void registry_init(struct registry *registry, uv_loop_t *loop, const struct config *config,
                   struct metrics *metrics);
/* It must be empty, with nothing leaving. */
void registry_free(struct registry *registry);

/* An absent version means the default one. Returns NULL, with TorchServe's error, if unknown. */
struct model *registry_find(const struct registry *registry, struct str name, struct str version,
                            struct error *error);
/* The versions of `name` are `*count` entries of `models` from the returned index. */
size_t registry_versions(const struct registry *registry, struct str name, size_t *count);
/* The first by name of the default versions that translate, or NULL. */
const struct model *registry_translator(const struct registry *registry);

/* Takes over `spec`, whose name and version must be free. A name's first version is its default. */
struct model *registry_add(struct registry *registry, struct model_spec *spec);
void registry_set_default(struct registry *registry, struct model *model);

struct registry_removal {
    uint64_t grace_ns;
    bool with_download;
    void (*done)(void *data); /* Once its workers and its files are gone. */
    void *data;
};

/* The model stops being found at once, and then drains. */
void registry_remove(struct registry *registry, struct model *model,
                     struct registry_removal removal);
/* Brings the deadline of all that is draining forward. */
void registry_hurry(struct registry *registry, uint64_t grace_ns);

/* TorchServe's rule for /ping: no default version has given up on a worker that it needs. */
bool registry_healthy(const struct registry *registry);
/* Whether every start-up model that is meant to have workers can answer now. */
bool registry_ready(const struct registry *registry);
