/* serving: the one way into a model. Routes, gRPC methods, workflow nodes and describe all use it,
 * so whatever admits a request or chooses its version belongs here. */
#pragma once

#include "serving/registry.h"

/* Which model a request is for. */
struct serving_target {
    struct str name;
    struct str version; /* Absent for the default version. */
    /* If set, the request is part of one that was accepted earlier. It goes to the claimed model,
     * which must not be NULL, and is not admitted a second time. */
    const struct model_claim *claim;
};

/* Takes over the duty to answer `request`, and returns true. Otherwise `error` says why the request
 * is refused, and the caller must still answer it. */
bool serving_submit(struct registry *registry, struct serving_target target,
                    struct request *request, struct error *error);

/* For a request that will make others later, as a workflow's does: whether to accept it. */
bool serving_admit(const struct request *request, struct error *error);
/* For the same: claims the model that such a later request will go to. False if there is none. */
bool serving_claim(struct registry *registry, struct str name, struct model_claim *claim);
