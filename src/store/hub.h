/* hub: gathers a Hugging Face model's files, through Python. It blocks, so use it in a task. */
#pragma once

#include "config/config.h"

#include <stdatomic.h>

bool hub_is_url(const char *url);
/* Links a model's files into `folder`. `source` is a saved model's absolute path, or an hf:// URL,
 * which is downloaded with its progress in the log. Returns a new reference to {"handler",
 * "traits"}, or NULL for a model that cannot be served. */
json_t *hub_gather(const struct config *config, const char *source, const char *folder,
                   const atomic_bool *cancelled, struct error *error);
