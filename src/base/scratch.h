/* scratch: private temporary folders, which a later run can remove if this one is killed.
 *
 * The process that owns a folder holds a lock on it. The kernel drops the lock when the process
 * dies, so an unlocked folder is an abandoned one. */
#pragma once

#include "base/error.h"

struct scratch {
    char *path; /* NULL when there is none. */
    int lock_fd;
};

bool scratch_create(struct scratch *scratch, const char *parent, struct error *error);
/* If the folder has been deleted, makes and locks an empty one at the same path. */
bool scratch_reclaim(const struct scratch *scratch, struct error *error);
/* Removes the folder and all that it holds. Accepts a zeroed one. */
void scratch_remove(struct scratch *scratch);
/* Removes this user's abandoned folders from `parent`. */
void scratch_sweep(const char *parent);
/* Whether a file name has the form that scratch_create gives its folders. */
bool scratch_is_name(const char *name);
