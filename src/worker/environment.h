/* environment: the variables of a worker, and of any other program that handles a model's files. */
#pragma once

#include "base/strlist.h"
#include "config/config.h"

/* Adds the server's variables, less its keys and what `blacklist_env_vars` hides, and then those
 * that pass settings to a handler. */
void environment_for_workers(struct strlist *environment, const struct config *config);
