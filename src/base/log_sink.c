#include "base/log_sink.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#define PENDING_BYTES_MAX (16 * MIB)
#define KEPT_BYTES_MAX MIB
#define GATHER_NS (20 * NS_PER_MS)
#define ROLLS_PER_DAY 10

struct log_sink {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    atomic_uint_least64_t dropped_lines;

    /* Guarded by the mutex. */
    struct buf pending;
    bool asleep;
    bool closing;

    /* Used only by the sink's thread. */
    char *stem; /* The path without ".log", or NULL for the standard output. */
    uint64_t roll_bytes;
    int fd;
    bool complained;
};

static void complain(struct log_sink *sink, const char *action) {
    if (sink->stem != NULL && !sink->complained) {
        /* This avoids stdio. If a write blocked while it held stdio's lock, exit would wait for
         * that lock for ever. */
        char *line = mem_format("flambeau: cannot %s %s.log: %s; serving goes on\n", action,
                                sink->stem, strerror(errno));
        fs_write_all(STDERR_FILENO, str_of(line));
        free(line);
    }
    sink->complained = true;
}

/* The path for a rolled file. Each day has ROLLS_PER_DAY names: this is the first that is free, or
 * else the oldest, whose file is then overwritten. */
static char *roll_target(const struct log_sink *sink, const struct tm *day) {
    char date[16];
    (void)strftime(date, sizeof date, "%d-%b", day);
    char *oldest = NULL;
    time_t oldest_time = 0;
    for (int i = 0; i < ROLLS_PER_DAY; i++) {
        char *path = i == 0 ? mem_format("%s.%s.log.gz", sink->stem, date)
                            : mem_format("%s.%s.%d.log.gz", sink->stem, date, i);
        struct stat status;
        time_t written = stat(path, &status) == 0 ? status.st_mtime : 0;
        if (oldest == NULL || written < oldest_time) {
            mem_replace(&oldest, path);
            oldest_time = written;
        }
        free(path);
    }
    return oldest;
}

static bool compress_file(const char *from, const char *to) {
    int fd = open(from, O_RDONLY | O_CLOEXEC);
    gzFile out = fd >= 0 ? gzopen(to, "wb1e") : NULL;
    ssize_t count = out != NULL ? 1 : -1;
    while (count > 0) {
        char block[64 * KIB];
        count = read(fd, block, sizeof block);
        if (count > 0 && gzwrite(out, block, (unsigned)count) != count)
            count = -1;
    }
    if (out != NULL && gzclose(out) != Z_OK)
        count = -1;
    if (fd >= 0)
        close(fd);
    return count == 0;
}

/* Compresses and removes the log file if it is too large or from an earlier day. Returns whether
 * the file is gone. */
static bool roll_if_due(struct log_sink *sink, const char *path, const struct stat *status) {
    time_t now = time(NULL);
    struct tm today;
    struct tm written;
    localtime_r(&now, &today);
    localtime_r(&status->st_mtime, &written);
    bool stale = status->st_mtime < now && written.tm_yday != today.tm_yday;
    if (!S_ISREG(status->st_mode) || status->st_size == 0 ||
        (!stale && (uint64_t)status->st_size < sink->roll_bytes))
        return false;
    char *target = roll_target(sink, &written);
    char *draft = mem_format("%s.part", target);
    bool rolled = compress_file(path, draft) && rename(draft, target) == 0 && unlink(path) == 0;
    if (!rolled) {
        complain(sink, "roll");
        unlink(draft);
    }
    free(draft);
    free(target);
    return rolled;
}

/* Makes sure that the log file is open. It is reopened after it has rolled, or after another
 * program has moved it away. */
static void prepare_file(struct log_sink *sink) {
    char *path = mem_format("%s.log", sink->stem);
    struct stat named;
    struct stat held;
    bool current = lstat(path, &named) == 0 && !roll_if_due(sink, path, &named) && sink->fd >= 0 &&
                   fstat(sink->fd, &held) == 0 &&
                   (held.st_ino == named.st_ino || S_ISLNK(named.st_mode));
    if (!current) {
        if (sink->fd >= 0)
            close(sink->fd);
        sink->fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
        if (sink->fd < 0)
            complain(sink, "open");
    }
    free(path);
}

static void write_lines(struct log_sink *sink, struct str lines) {
    if (sink->stem != NULL)
        prepare_file(sink);
    while (sink->fd >= 0 && lines.len > 0) {
        ssize_t count = write(sink->fd, lines.ptr, lines.len);
        if (count >= 0) {
            lines = str_skip(lines, (size_t)count);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            complain(sink, "write");
            break;
        }
    }
    for (str_cut(&lines, '\n'); lines.ptr != NULL; str_cut(&lines, '\n'))
        atomic_fetch_add(&sink->dropped_lines, 1);
}

static void *run_writer(void *argument) {
    struct log_sink *sink = argument;
    struct buf lines = {0};
    if (sink->stem != NULL)
        prepare_file(sink);
    for (bool closing = false; !closing;) {
        pthread_mutex_lock(&sink->mutex);
        while (sink->pending.len == 0 && !sink->closing) {
            sink->asleep = true;
            pthread_cond_wait(&sink->wake, &sink->mutex);
        }
        struct buf emptied = lines;
        lines = sink->pending;
        sink->pending = emptied;
        closing = sink->closing;
        pthread_mutex_unlock(&sink->mutex);

        if (lines.len > 0)
            write_lines(sink, buf_str(&lines));
        lines.len = 0;
        if (closing || lines.capacity > KEPT_BYTES_MAX)
            buf_free(&lines);
        if (!closing)
            nanosleep(&(struct timespec){.tv_nsec = GATHER_NS}, NULL);
    }
    return NULL;
}

static struct log_sink *start(char *stem, uint64_t roll_bytes, int fd) {
    struct log_sink *sink = mem_zeroed(sizeof *sink);
    sink->stem = stem;
    sink->roll_bytes = roll_bytes;
    sink->fd = fd;
    pthread_mutex_init(&sink->mutex, NULL);
    pthread_cond_init(&sink->wake, NULL);
    CHECK(task_start_thread(&sink->thread, run_writer, sink) == 0);
    return sink;
}

struct log_sink *log_sink_open_file(const char *directory, const char *name, uint64_t roll_bytes) {
    return start(mem_format("%s/%s", directory, name), roll_bytes, -1);
}

struct log_sink *log_sink_open_stdout(void) {
    return start(NULL, 0, STDOUT_FILENO);
}

struct buf *log_sink_begin(struct log_sink *sink) {
    pthread_mutex_lock(&sink->mutex);
    if (sink->pending.len < PENDING_BYTES_MAX)
        return &sink->pending;
    pthread_mutex_unlock(&sink->mutex);
    atomic_fetch_add(&sink->dropped_lines, 1);
    return NULL;
}

void log_sink_end(struct log_sink *sink) {
    bool asleep = sink->asleep;
    sink->asleep = false;
    pthread_mutex_unlock(&sink->mutex);
    if (asleep)
        pthread_cond_signal(&sink->wake);
}

uint64_t log_sink_dropped_lines(const struct log_sink *sink) {
    return atomic_load(&sink->dropped_lines);
}

void log_sink_close(struct log_sink *sink) {
    pthread_mutex_lock(&sink->mutex);
    sink->closing = true;
    log_sink_end(sink);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 1;
    if (pthread_timedjoin_np(sink->thread, NULL, &deadline) != 0)
        return;
    if (sink->stem != NULL && sink->fd >= 0)
        close(sink->fd);
    pthread_cond_destroy(&sink->wake);
    pthread_mutex_destroy(&sink->mutex);
    buf_free(&sink->pending);
    free(sink->stem);
    free(sink);
}
