/* batcher: runs several requests at once, joined along the first axis, where that is safe. */
#pragma once

#include "onnx/infer_request.h"
#include "onnx/session.h"

struct job {
    struct infer_request request;
    bool finished;
    struct value *outputs; /* Owned, in the model's order. NULL after a failure. */
    struct error error;
};

struct batcher {
    struct session *session;
    bool may_join;
    /* How many joined runs have been compared with running each request alone. Groups of identical
     * requests are counted separately, because they can hide a model that mixes rows. */
    int checks_of_copies;
    int checks_of_others;
};

struct batcher batcher_for(struct session *session);
/* Finishes each job that is not finished yet. */
void batcher_run(struct batcher *batcher, struct job *jobs, size_t count);
