/* log_sink: one log destination, with a bounded buffer and a thread that empties it.
 *
 * Writers never wait for the disk. When the buffer is full, lines are dropped and counted. */
#pragma once

#include "base/buf.h"

struct log_sink; /* Opaque. Safe to write to from any thread. */

/* Appends to `directory`/`name`.log, which rolls into a gzip file each day and at `roll_bytes`. */
struct log_sink *log_sink_open_file(const char *directory, const char *name, uint64_t roll_bytes);
struct log_sink *log_sink_open_stdout(void);

/* Locks the sink and returns its buffer, to which the caller appends one line before it calls
 * log_sink_end. Returns NULL, unlocked, when the line must be dropped. */
struct buf *log_sink_begin(struct log_sink *sink);
void log_sink_end(struct log_sink *sink);

uint64_t log_sink_dropped_lines(const struct log_sink *sink);
/* Writes what is left and frees the sink. If the destination still blocks after a second, the sink
 * and its thread are abandoned. */
void log_sink_close(struct log_sink *sink);
