/* dependencies: gives a model its own packages or virtual environment. It blocks, so use it in a
 * task. A Python program does the installing and keeps the cache: see docs/worker-protocol.md. */
#pragma once

#include "store/package.h"

/* Sets the package's `python` and `python_path`, if the model and the settings ask for either.
 * `name` is for messages. */
bool dependencies_install(struct package *package, const struct config *config,
                          char *const *environment, const char *name, const atomic_bool *cancelled,
                          struct error *error);
/* Installs the dependencies again, in the same place, if some of their files have been deleted. */
bool dependencies_restore(const struct package *package, const struct config *config,
                          char *const *environment, const char *name, const atomic_bool *cancelled,
                          struct error *error);
