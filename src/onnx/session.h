/* session: a model loaded in ONNX Runtime. */
#pragma once

#include "onnx/load.h"
#include "onnx/value.h"

struct session;
struct OrtApi;

/* Loads the manifest's serializedFile. Borrows `load`. On failure, returns NULL. */
struct session *session_new(const struct OrtApi *api, const struct load *load, struct error *error);
/* Accepts NULL. */
void session_free(struct session *session);

const struct signature *session_signature(const struct session *session);
bool session_is_on_gpu(const struct session *session);
/* Why the model runs on the CPU although the worker was given a GPU, or NULL. */
const char *session_gpu_problem(const struct session *session);
/* Returns 0 if the number was left to ONNX Runtime. */
int session_threads(const struct session *session);
/* Changes the number of threads to `threads`. That means loading the model again, so it is skipped
 * if loading is slow or was done recently. Call this before each batch. */
void session_follow_share(struct session *session, int threads);

/* Takes one value for each input. Fills the absent `outputs` for which `wanted` is set, or all of
 * them if it is NULL. The error is a bad request if the inputs are to blame. Ends the process
 * after an error that leaves CUDA unusable. */
bool session_run(struct session *session, const struct value *inputs, const bool *wanted,
                 struct value *outputs, struct error *error);
