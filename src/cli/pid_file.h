/* pid_file: how `torchserve --stop` finds the server. It counts only while it is locked. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

enum pid_file_state {
    PID_FILE_OURS,
    PID_FILE_TAKEN, /* By a running server. */
    PID_FILE_BROKEN,
};

struct pid_file {
    char *path;
    int fd;
    bool held;
    bool orphaned; /* It was left by a server that is gone. */
};

/* Opens and locks it. The lock passes to a forked child, and ends with the last process that has
 * it. Call pid_file_close afterwards, whatever the result. */
enum pid_file_state pid_file_open(struct pid_file *file, struct error *error);
bool pid_file_write(const struct pid_file *file, pid_t pid, struct error *error);
/* 0 if it holds no number yet. */
pid_t pid_file_read(const struct pid_file *file);
/* For one that was taken: whether its server has let go by now. */
bool pid_file_is_free(const struct pid_file *file);
/* Deletes the file too, if `held`. */
void pid_file_close(struct pid_file *file);
