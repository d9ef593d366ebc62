#include "base/log_sink.h"

#include "base/log_file.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/units.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#define PENDING_BYTES_MAX (16 * MIB)
#define KEPT_BYTES_MAX MIB
#define GATHER_NS (20 * NS_PER_MS)

struct log_sink {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    atomic_uint_least64_t dropped_lines;

    /* Guarded by the mutex. */
    struct buf pending;
    bool asleep;
    bool closing;

    struct log_file *file; /* NULL for the standard output. Used only by the sink's thread. */
};

static void write_lines(struct log_sink *sink, struct str lines) {
    int fd = sink->file != NULL ? log_file_prepare(sink->file) : STDOUT_FILENO;
    while (fd >= 0 && lines.len > 0) {
        ssize_t count = write(fd, lines.ptr, lines.len);
        if (count >= 0) {
            lines = str_skip(lines, (size_t)count);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            log_file_complain(sink->file, "write");
            break;
        }
    }
    for (str_cut(&lines, '\n'); lines.ptr != NULL; str_cut(&lines, '\n'))
        atomic_fetch_add(&sink->dropped_lines, 1);
}

static void *run_writer(void *argument) {
    struct log_sink *sink = argument;
    struct buf lines = {0};
    if (sink->file != NULL)
        log_file_prepare(sink->file);
    for (bool closing = false; !closing;) {
        pthread_mutex_lock(&sink->mutex);
        while (sink->pending.len == 0 && !sink->closing) {
            /* An idle log keeps no memory, however large its last burst was. */
            buf_free(&lines);
            buf_free(&sink->pending);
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
    log_file_free(sink->file);
    return NULL;
}

static struct log_sink *start(struct log_file *file) {
    struct log_sink *sink = mem_zeroed(sizeof *sink);
    sink->file = file;
    pthread_mutex_init(&sink->mutex, NULL);
    pthread_cond_init(&sink->wake, NULL);
    CHECK(task_start_thread(&sink->thread, run_writer, sink) == 0);
    return sink;
}

struct log_sink *log_sink_open_file(const char *directory, const char *name, uint64_t roll_bytes) {
    return start(log_file_new(directory, name, roll_bytes));
}

struct log_sink *log_sink_open_stdout(void) {
    return start(NULL);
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
    pthread_cond_destroy(&sink->wake);
    pthread_mutex_destroy(&sink->mutex);
    buf_free(&sink->pending);
    free(sink);
}
