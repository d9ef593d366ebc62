#include "cli/pid_file.h"

#include "base/folder_mark.h"
#include "base/fs.h"
#include "base/mem.h"
#include "config/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RETURN_POLL_MS 20
#define RETURN_PATIENCE_MS 10000

static struct pid_file pid_file_in(const char *folder) {
    return (struct pid_file){.folder = folder,
                             .path = mem_format("%s/.model_server.pid", folder),
                             .fd = -1,
                             .folder_fd = folder_mark_open(folder)};
}

static enum pid_file_state lock(struct pid_file *file, struct error *error) {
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

enum pid_file_state pid_file_open(struct pid_file *file, struct error *error) {
    const char *folder = machine_temp_directory((const char *[]){"TMPDIR", "TEMP", "TMP", NULL});
    for (int waited_ms = 0;; waited_ms += RETURN_POLL_MS) {
        *file = pid_file_in(folder);
        enum pid_file_state state = lock(file, error);
        if (state != PID_FILE_OURS ||
            !folder_mark_is_seen(file->folder_fd, FOLDER_MARK_PID_FILE, FOLDER_MARK_ANY))
            return state;
        /* A server is running, but its file was deleted. Make way for it to put the file back. */
        if (waited_ms >= RETURN_PATIENCE_MS) {
            error_set(error, ERROR_INTERNAL,
                      "A server is running, but its pid file %s is gone and it has not written a "
                      "new one. Stop it with kill.",
                      file->path);
            return PID_FILE_BROKEN;
        }
        pid_file_close(file);
        poll(NULL, 0, RETURN_POLL_MS);
    }
}

bool pid_file_write(const struct pid_file *file, struct error *error) {
    folder_mark_set(file->folder_fd, FOLDER_MARK_PID_FILE, (uint32_t)getpid());
    return dprintf(file->fd, "%d", (int)getpid()) > 0 || fs_error(error, "write", file->path);
}

static bool is_in_place(const struct pid_file *file) {
    struct stat opened;
    struct stat named;
    return fstat(file->fd, &opened) == 0 && lstat(file->path, &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void pid_file_put_back(struct pid_file *file) {
    if (is_in_place(file))
        return;
    (void)mkdir(file->folder, 0700); /* The folder may have been deleted too. */
    struct error ignored;
    struct pid_file fresh = pid_file_in(file->folder);
    if (lock(&fresh, &ignored) == PID_FILE_OURS && pid_file_write(&fresh, &ignored)) {
        pid_file_close(file);
        *file = fresh;
    } else {
        pid_file_close(&fresh);
    }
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
    /* The lock also ends when the server moves to a new file, but the server's mark stays. */
    return flock(file->fd, LOCK_SH | LOCK_NB) == 0 && flock(file->fd, LOCK_UN) == 0 &&
           !folder_mark_is_seen(file->folder_fd, FOLDER_MARK_PID_FILE,
                                (uint32_t)pid_file_read(file));
}

void pid_file_close(struct pid_file *file) {
    if (file->held && is_in_place(file))
        unlink(file->path);
    if (file->folder_fd >= 0)
        close(file->folder_fd);
    if (file->fd >= 0)
        close(file->fd);
    mem_replace(&file->path, NULL);
}
