/* snapshot: the settings and the running models, in TorchServe's file format. No I/O. */
#pragma once

#include "manager/registration.h"
#include "serving/registry.h"

/* Appends a whole snapshot. `file_name` is recorded inside it. */
void snapshot_format(const struct config *config, const struct registry *registry,
                     const char *file_name, int64_t created_ms, struct buf *out);
/* Appends a `struct registration` to `registrations` for each model in a `model_snapshot` value. */
bool snapshot_parse(struct str text, struct buf *registrations, struct error *error);
