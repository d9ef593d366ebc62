#include "base/log_file.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#define ROLLS_PER_DAY 10
/* A roll waits this long for the compression before it. After that the roll is put off, and the
 * file grows beyond its size, because waiting longer would fill the buffer of unwritten lines. */
#define COMPRESSION_WAIT_NS (50 * NS_PER_MS)

struct log_file {
    char *stem; /* The path without ".log". */
    char *path;
    char *rolling_path;
    uint64_t roll_bytes;
    atomic_bool complained;

    /* Not used by the compressing thread. */
    int fd;
    bool prepared;
    bool compressing;
    pthread_t compressor;
};

void log_file_complain(struct log_file *file, const char *action) {
    if (file == NULL || atomic_exchange(&file->complained, true))
        return;
    /* This avoids stdio. If a write blocked while it held stdio's lock, exit would wait for that
     * lock for ever. */
    char *line = mem_format("flambeau: cannot %s %s: %s; serving goes on\n", action, file->path,
                            strerror(errno));
    fs_write_all(STDERR_FILENO, str_of(line));
    free(line);
}

/* The path for a rolled file. Each day has ROLLS_PER_DAY names: this is the first that is free, or
 * else the oldest, whose file is then overwritten. */
static char *roll_target(const struct log_file *file, const struct tm *day) {
    char date[16];
    (void)strftime(date, sizeof date, "%d-%b", day);
    char *oldest = NULL;
    uint64_t oldest_ns = 0;
    for (int i = 0; i < ROLLS_PER_DAY; i++) {
        char *path = i == 0 ? mem_format("%s.%s.log.gz", file->stem, date)
                            : mem_format("%s.%s.%d.log.gz", file->stem, date, i);
        struct stat status;
        uint64_t written_ns =
            stat(path, &status) == 0
                ? (uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec
                : 0;
        if (oldest == NULL || written_ns < oldest_ns) {
            mem_replace(&oldest, path);
            oldest_ns = written_ns;
        }
        free(path);
    }
    return oldest;
}

static bool compress_file(int fd, const char *to) {
    gzFile out = gzopen(to, "wb1e");
    ssize_t count = out != NULL ? 1 : -1;
    while (count > 0) {
        char block[64 * KIB];
        count = read(fd, block, sizeof block);
        if (count > 0 && gzwrite(out, block, (unsigned)count) != count)
            count = -1;
    }
    if (out != NULL && gzclose(out) != Z_OK)
        count = -1;
    return count == 0;
}

static void archive(struct log_file *file, int fd, time_t written) {
    struct tm day;
    localtime_r(&written, &day);
    char *target = roll_target(file, &day);
    char *draft = mem_format("%s.part", target);
    if (!compress_file(fd, draft) || rename(draft, target) != 0 ||
        unlink(file->rolling_path) != 0) {
        log_file_complain(file, "roll");
        unlink(draft);
    }
    free(draft);
    free(target);
}

static void *run_compressor(void *argument) {
    struct log_file *file = argument;
    int fd = open(file->rolling_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        if (errno != ENOENT)
            log_file_complain(file, "roll");
        return NULL;
    }
    /* Another server that logs to this folder may be compressing the file, or have just done so. */
    struct stat status;
    if ((flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && fstat(fd, &status) == 0 &&
        status.st_nlink > 0)
        archive(file, fd, status.st_mtime);
    close(fd);
    return NULL;
}

static void start_compressing(struct log_file *file) {
    file->compressing = task_start_thread(&file->compressor, run_compressor, file) == 0;
    if (!file->compressing)
        run_compressor(file);
}

/* Whether `rolling_path` is free for the next roll. */
static bool finish_compressing(struct log_file *file) {
    /* The file is left over from a compression that failed, or that a server's exit cut short. */
    if (!file->compressing && fs_exists(file->rolling_path))
        start_compressing(file);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    uint64_t ns = (uint64_t)deadline.tv_nsec + COMPRESSION_WAIT_NS;
    deadline.tv_sec += (time_t)(ns / NS_PER_S);
    deadline.tv_nsec = (long)(ns % NS_PER_S);
    file->compressing =
        file->compressing && pthread_timedjoin_np(file->compressor, NULL, &deadline) != 0;
    return !file->compressing && !fs_exists(file->rolling_path);
}

/* Whether the file is too large, or from an earlier day. */
static bool is_due(const struct log_file *file, const struct stat *status) {
    time_t now = time(NULL);
    struct tm today;
    struct tm written;
    localtime_r(&now, &today);
    localtime_r(&status->st_mtime, &written);
    bool stale = status->st_mtime < now && written.tm_yday != today.tm_yday;
    return S_ISREG(status->st_mode) && status->st_size > 0 &&
           (stale || (uint64_t)status->st_size >= file->roll_bytes);
}

/* Returns whether the file is gone from its path. */
static bool roll(struct log_file *file) {
    if (!finish_compressing(file))
        return false;
    if (rename(file->path, file->rolling_path) != 0) {
        log_file_complain(file, "roll");
        return false;
    }
    start_compressing(file);
    return true;
}

int log_file_prepare(struct log_file *file) {
    if (!file->prepared)
        finish_compressing(file);
    file->prepared = true;
    struct stat named;
    struct stat held;
    bool current = lstat(file->path, &named) == 0 && !(is_due(file, &named) && roll(file)) &&
                   file->fd >= 0 && fstat(file->fd, &held) == 0 &&
                   (held.st_ino == named.st_ino || S_ISLNK(named.st_mode));
    if (!current) {
        if (file->fd >= 0)
            close(file->fd);
        file->fd = open(file->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
        if (file->fd < 0)
            log_file_complain(file, "open");
    }
    return file->fd;
}

struct log_file *log_file_new(const char *directory, const char *name, uint64_t roll_bytes) {
    struct log_file *file = mem_zeroed(sizeof *file);
    file->stem = mem_format("%s/%s", directory, name);
    file->path = mem_format("%s.log", file->stem);
    file->rolling_path = mem_format("%s.rolling", file->path);
    file->roll_bytes = roll_bytes;
    file->fd = -1;
    return file;
}

void log_file_free(struct log_file *file) {
    if (file == NULL)
        return;
    if (file->compressing)
        pthread_join(file->compressor, NULL);
    if (file->fd >= 0)
        close(file->fd);
    free(file->stem);
    free(file->path);
    free(file->rolling_path);
    free(file);
}
