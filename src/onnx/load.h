/* load: what the LOAD frame says. */
#pragma once

#include "base/jsonx.h"

struct load {
    struct str frame;
    const char *label; /* For process lists. */
    const char *model_name;
    const char *model_dir;
    const char *handler;
    const char *python;
    const char *python_path; /* May be NULL. */
    int gpu;                 /* -1 for none. */
    int threads;             /* 0 leaves it to ONNX Runtime. */
    bool threads_are_fixed;  /* By the user's OMP_NUM_THREADS. */
    bool limits_pixels;
    size_t body_bytes_max;

    json_t *json;
    const json_t *manifest; /* Part of `json`. */
};

/* Borrows `frame` and `label`. */
void load_init(struct load *load, struct str frame, const char *label);
void load_free(struct load *load);

/* The path of the file that a field of the manifest names, for the caller to free, or NULL. */
char *load_manifest_path(const struct load *load, const char *field);
/* Parses a file in the model's folder. Returns a new reference, or NULL. */
json_t *load_read_json(const struct load *load, const char *name);
