/* log_file: a log on disk, which rolls into a gzip file each day and at a size.
 *
 * Everything here blocks, and is for the thread of one log sink. Rolling only renames the file to
 * NAME.log.rolling, and a further thread compresses it, so lines can be written meanwhile. */
#pragma once

#include <stdint.h>

struct log_file; /* Opaque. */

/* For `directory`/`name`.log. It does not touch the disk yet. */
struct log_file *log_file_new(const char *directory, const char *name, uint64_t roll_bytes);
/* Waits for a compression that is under way. Accepts NULL. */
void log_file_free(struct log_file *file);

/* Rolls the file if that is due, and returns the descriptor to append to, or -1. The file is opened
 * again after it has rolled, or after another program has moved it away. */
int log_file_prepare(struct log_file *file);
/* Reports errno on the standard error, for the file's first failure only. Accepts NULL. */
void log_file_complain(struct log_file *file, const char *action);
