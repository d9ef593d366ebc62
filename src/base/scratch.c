#include "base/scratch.h"

#include "base/fs.h"
#include "base/mem.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEMPLATE ".flambeau-scratch-XXXXXX"
#define PREFIX ".flambeau-scratch-"

static int open_folder(const char *path) {
    return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool scratch_create(struct scratch *scratch, const char *parent, struct error *error) {
    /* Another server's scratch_sweep can remove the new folder before it is locked. If so, try
     * again with a new one. */
    for (int attempt = 0; attempt < 8; attempt++) {
        char *path = mem_format("%s/" TEMPLATE, parent);
        if (mkdtemp(path) == NULL) {
            free(path);
            break;
        }
        int fd = open_folder(path);
        /* On a file system without locks, the folder is used unlocked. That is safe, because
         * scratch_sweep removes only folders that it can lock. */
        bool taken = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (fd >= 0 && !taken && fs_is_dir(path)) {
            *scratch = (struct scratch){path, fd};
            return true;
        }
        int cause = errno;
        if (fd >= 0)
            close(fd);
        rmdir(path);
        free(path);
        errno = cause;
    }
    return fs_error(error, "create a folder in", parent);
}

static bool is_still_locked(const struct scratch *scratch) {
    struct stat locked;
    struct stat named;
    return fstat(scratch->lock_fd, &locked) == 0 && lstat(scratch->path, &named) == 0 &&
           locked.st_nlink > 0 && locked.st_dev == named.st_dev && locked.st_ino == named.st_ino;
}

bool scratch_reclaim(const struct scratch *scratch, struct error *error) {
    if (is_still_locked(scratch))
        return true;
    int fd = mkdir(scratch->path, 0700) == 0 || errno == EEXIST ? open_folder(scratch->path) : -1;
    if (fd < 0)
        return fs_error(error, "create the folder", scratch->path);
    /* The name was free for a while, so another user may have put a folder there. */
    struct stat status;
    bool ours = fstat(fd, &status) == 0 && status.st_uid == geteuid();
    if (ours) {
        fchmod(fd, 0700);
        flock(fd, LOCK_EX | LOCK_NB);
        dup3(fd, scratch->lock_fd, O_CLOEXEC);
    }
    close(fd);
    return ours || error_set(error, ERROR_INTERNAL, "%s belongs to another user", scratch->path);
}

void scratch_remove(struct scratch *scratch) {
    if (scratch->path == NULL)
        return;
    fs_remove(scratch->path);
    close(scratch->lock_fd);
    free(scratch->path);
    scratch->path = NULL;
}

bool scratch_is_name(const char *name) {
    return str_starts(str_of(name), PREFIX) && strlen(name) == strlen(TEMPLATE);
}

void scratch_sweep(const char *parent) {
    struct strlist names = {0};
    fs_list(parent, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (!scratch_is_name(names.items[i]))
            continue;
        char *path = mem_format("%s/%s", parent, names.items[i]);
        int fd = open_folder(path);
        struct stat status;
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
            flock(fd, LOCK_EX | LOCK_NB) == 0)
            fs_remove(path);
        if (fd >= 0)
            close(fd);
        free(path);
    }
    strlist_free(&names);
}
