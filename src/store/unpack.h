/* unpack: extracts an untrusted archive. It blocks, so use it in a task. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stdint.h>

struct unpack_limits {
    uint64_t bytes_max;
    uint64_t entries_max;
    const atomic_bool *cancelled;
};

/* Extracts a ZIP or a tar into `folder`, which must be empty, and never writes outside it. The code
 * is ERROR_INVALID_MODEL when the archive is at fault. After a failure, the caller must remove what
 * was extracted. `checksum` covers the entries' names and contents. */
bool unpack_archive(const char *path, const char *folder, const struct unpack_limits *limits,
                    uint32_t *checksum, struct error *error);
/* Whether a name, read as a path below some folder, stays below it. */
bool unpack_name_is_confined(const char *name);
