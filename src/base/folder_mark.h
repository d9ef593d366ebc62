/* folder_mark: lets a process tell others that it is using a folder, without a file that a cleaner
 * could delete or a crash could leave behind.
 *
 * A mark is a shared lock on one byte of the folder itself, and the kernel drops it when its
 * descriptor closes. Anyone who can read the folder can set one, so a mark proves no identity. On a
 * file system without such locks, setting a mark does nothing and none is ever seen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum folder_mark_kind {
    FOLDER_MARK_PID_FILE,
    FOLDER_MARK_KEY_FILE,
};

#define FOLDER_MARK_ANY UINT32_MAX

/* Returns a descriptor for the functions below, or -1, which they accept. Closing it removes the
 * marks that were set through it. */
int folder_mark_open(const char *folder);
void folder_mark_set(int fd, enum folder_mark_kind kind, uint32_t number);
/* Whether the mark is set through some other descriptor. `number` may be FOLDER_MARK_ANY. */
bool folder_mark_is_seen(int fd, enum folder_mark_kind kind, uint32_t number);
/* Sets the mark unless someone else has it. If two try at once, at most one succeeds. */
bool folder_mark_claim(int fd, enum folder_mark_kind kind, uint32_t number);
