/* download: copies what a URL names into a file. It blocks, so use it in a task. */
#pragma once

#include "config/config.h"

#include <stdatomic.h>

struct download {
    const struct config *config;
    const char *url; /* http, https or file. The caller has checked it against `allowed_urls`. */
    bool signed_for_s3;
    const atomic_bool *cancelled;
};

/* Checks each redirect against `allowed_urls`. After a failure, the caller must remove the file. */
bool download_to(const struct download *download, const char *path, struct error *error);
/* The local path of a file URL, for the caller to free, or NULL if it is malformed. */
char *download_file_path(const char *url);
/* Sets TorchServe's error for a URL that is not allowed, and returns false. */
bool download_refuse_url(const char *url, struct error *error);
/* The same, for a URL with ".." in it. */
bool download_refuse_relative(const char *url, struct error *error);
