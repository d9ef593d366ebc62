/* scratch: private temporary folders that a later run can tell are abandoned.
 *
 * Each is locked for as long as its owner lives, so whatever `kill -9` leaves is unlocked. */
#pragma once

#include "base/error.h"

struct scratch {
    char *path; /* NULL when there is none. */
    int lock_fd;
};

bool scratch_create(struct scratch *scratch, const char *parent, struct error *error);
/* Removes the folder and all that it holds. Accepts a zeroed one. */
void scratch_remove(struct scratch *scratch);
/* Removes this user's abandoned folders from `parent`. */
void scratch_sweep(const char *parent);
/* Whether a name in a folder is one of ours. */
bool scratch_is_name(const char *name);
