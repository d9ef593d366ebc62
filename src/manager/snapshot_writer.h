/* saver: writes snapshots to disk, off the loop and one at a time. */
#pragma once

#include "serving/registry.h"

struct saver; /* Opaque. */

struct saver *saver_new(const struct registry *registry);
/* Nothing may be pending. */
void saver_free(struct saver *saver);

/* Records the registry as it is now. Calls `done` once that, or a later state, is on disk; at once
 * if snapshots are off. A failure is logged, and does not undo what was recorded. */
void saver_save(struct saver *saver, const char *kind, void (*done)(void *data), void *data);
