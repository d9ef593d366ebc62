/* layers: gathers the settings' texts from a snapshot, a file, the flags and the environment. */
#pragma once

#include "config/config.h"

/* Returns a new object of key to final text, or NULL. Sets `file`, `restored` and `stored`. */
json_t *layers_gather(struct config *config, const struct config_sources *sources,
                      struct error *error);
