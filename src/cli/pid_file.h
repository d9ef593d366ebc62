/* pid_file: how `torchserve --stop` finds the server. The file is valid only while a server holds
 * its lock. The server also marks the file's folder, which shows that it is running even while the
 * file is missing. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

enum pid_file_state {
    PID_FILE_OURS,
    PID_FILE_TAKEN, /* By a running server. */
    PID_FILE_BROKEN,
};

struct pid_file {
    const char *folder;
    char *path;
    int fd;
    int folder_fd;
    bool held;
    bool orphaned; /* It was left by a server that is gone. */
};

/* Opens and locks the pid file. A forked child inherits the lock, which ends with the last process
 * that has it. If a running server's file was deleted, waits for the server to put it back. Call
 * pid_file_close afterwards, whatever the result. */
enum pid_file_state pid_file_open(struct pid_file *file, struct error *error);
/* Records the calling process as the server. */
bool pid_file_write(const struct pid_file *file, struct error *error);
/* Writes the file again if it was deleted. If that fails, the next call tries again. */
void pid_file_put_back(struct pid_file *file);
/* 0 if it holds no number yet. */
pid_t pid_file_read(const struct pid_file *file);
/* For a file that was PID_FILE_TAKEN: whether its server has ended by now. */
bool pid_file_is_free(const struct pid_file *file);
/* Deletes the file too, if `held`. */
void pid_file_close(struct pid_file *file);
