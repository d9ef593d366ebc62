/* pid_keeper: puts a running server's pid file back if something deletes it, as a cleaner of
 * temporary files does. It works on a thread of its own, because the loop must not wait for a disk.
 */
#pragma once

#include "cli/pid_file.h"

struct pid_keeper; /* Opaque. */

/* Borrows `file`, which the caller must leave alone until pid_keeper_stop. On failure, returns NULL
 * and fills `error`. */
struct pid_keeper *pid_keeper_start(struct pid_file *file, struct error *error);
void pid_keeper_stop(struct pid_keeper *keeper);
