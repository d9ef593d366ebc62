/* snapshot_writer: writes snapshots to disk, off the loop and one at a time. */
#pragma once

#include "serving/registry.h"

struct snapshot_writer; /* Opaque. */

struct snapshot_writer *snapshot_writer_new(const struct model_host *host,
                                            const struct registry *registry);
/* No write may be pending. */
void snapshot_writer_free(struct snapshot_writer *writer);

/* Records the registry as it is now. Calls `done` once that, or a later state, is on disk; at once
 * if snapshots are off. A failure is logged, and does not undo what was recorded. */
void snapshot_writer_save(struct snapshot_writer *writer, const char *kind,
                          void (*done)(void *data), void *data);
