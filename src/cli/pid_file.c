#include "cli/pid_file.h"

#include "base/fs.h"
#include "base/mem.h"
#include "config/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum pid_file_state pid_file_open(struct pid_file *file, struct error *error) {
    const char *folder = machine_temp_directory((const char *[]){"TMPDIR", "TEMP", "TMP", NULL});
    *file = (struct pid_file){.path = mem_format("%s/.model_server.pid", folder), .fd = -1};
    /* A server deletes its file as it exits, perhaps between the open and the lock below. So try
     * again until the locked file is one that still exists. */
    for (struct stat status = {0}; status.st_nlink == 0;) {
        if (file->fd >= 0)
            close(file->fd);
        file->fd = open(file->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
        if (file->fd >= 0 && flock(file->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
            return PID_FILE_TAKEN;
        if (file->fd < 0 || fstat(file->fd, &status) != 0) {
            fs_error(error, "use the pid file", file->path);
            return PID_FILE_BROKEN;
        }
        /* Replace a file that another user owns. That user could otherwise choose which process
         * --stop signals. */
        if (status.st_uid != geteuid() && status.st_nlink > 0 && unlink(file->path) == 0)
            status.st_nlink = 0;
        file->orphaned = file->orphaned || status.st_size > 0;
    }
    file->held = true;
    return ftruncate(file->fd, 0) == 0 || fs_error(error, "use the pid file", file->path)
               ? PID_FILE_OURS
               : PID_FILE_BROKEN;
}

bool pid_file_write(const struct pid_file *file, pid_t pid, struct error *error) {
    return dprintf(file->fd, "%d", (int)pid) > 0 || fs_error(error, "write", file->path);
}

pid_t pid_file_read(const struct pid_file *file) {
    char text[16];
    ssize_t count = pread(file->fd, text, sizeof text, 0);
    int64_t pid = 0;
    bool valid = count > 0 && str_to_int(str_trim((struct str){text, (size_t)count}), &pid) &&
                 pid > 0 && pid <= INT32_MAX;
    return valid ? (pid_t)pid : 0;
}

bool pid_file_is_free(const struct pid_file *file) {
    return flock(file->fd, LOCK_SH | LOCK_NB) == 0 && flock(file->fd, LOCK_UN) == 0;
}

void pid_file_close(struct pid_file *file) {
    if (file->held)
        unlink(file->path);
    if (file->fd >= 0)
        close(file->fd);
    free(file->path);
}
