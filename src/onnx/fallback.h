/* fallback: runs the ordinary Python worker as a child process, for the requests that flambeau-onnx
 * does not answer itself.
 *
 * The child is in this process's group, so the server kills both together. If the child dies, this
 * process exits too, and the server sees an ordinary worker crash. */
#pragma once

#include "onnx/frames.h"
#include "onnx/load.h"

/* Initialise it as `{.load = ...}`. */
struct fallback {
    const struct load *load;
    bool started;
    int fd;
    struct buf load_failure; /* The payload of its LOAD_FAILED, if it sent one. */
    struct buf gpu_problem;  /* The payload of its ON_CPU, if it sent one. */
    struct frame frame;
};

/* Waits until the child has loaded the model. Only the first call starts one. */
bool fallback_start(struct fallback *fallback);
/* Answers every item that has no result yet. Returns false if the child was given the whole batch
 * and failed it. `frame` then holds the child's BATCH_FAILED. */
bool fallback_answer(struct fallback *fallback, struct item *items, size_t count);
void fallback_free(struct fallback *fallback);
