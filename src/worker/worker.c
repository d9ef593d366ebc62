#include "worker/worker.h"

#include "base/python.h"
#include "base/units.h"
#include "worker/outbox.h"
#include "worker/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static const char bootstrap[] = PYTHON_CALL_MAIN("flambeau.worker.main");

/* A worker whose socket has closed is usually exiting. It gets this long to give its own status. */
#define EXIT_GRACE_MS 200
#define SOCKET_BUFFER_BYTES (4 * MIB)

/* The worker's descriptors. */
enum {
    FD_STDOUT = 1,
    FD_STDERR,
    FD_SOCKET,
    FD_LIFELINE,
    FD_COUNT,
};

struct worker {
    uv_process_t process;
    uv_pipe_t socket;
    uv_timer_t timer;
    struct output output;
    struct output errors;
    int lifeline_fd;
    int open_handles;
    int pid;

    struct inbox *inbox;
    struct outbox outbox;
    bool broken;
    bool exited;
    bool cause_known;
    struct worker_exit exit;
    struct error problem;

    void (*on_message)(void *owner, const struct inbox_message *message);
    void (*on_exit)(void *owner, const struct worker_exit *exit);
    void *owner;
};

static void on_closed(uv_handle_t *handle) {
    struct worker *worker = handle->data;
    if (--worker->open_handles > 0)
        return;
    output_free(&worker->output);
    output_free(&worker->errors);
    inbox_free(worker->inbox);
    outbox_free(&worker->outbox);
    free(worker);
}

static void close_handle(struct worker *worker, void *any) {
    uv_handle_t *handle = any;
    if (handle->loop == NULL)
        return; /* Never initialised. */
    handle->data = worker;
    worker->open_handles++;
    uv_close(handle, on_closed);
}

static void finish(struct worker *worker) {
    worker->on_exit(worker->owner, &worker->exit);
    if (worker->lifeline_fd >= 0)
        close(worker->lifeline_fd);
    close_handle(worker, &worker->process);
    close_handle(worker, &worker->socket);
    close_handle(worker, &worker->timer);
    close_handle(worker, &worker->output.pipe);
    close_handle(worker, &worker->errors.pipe);
}

/* The first cause wins: what follows it is only our own kill. */
static void set_cause(struct worker *worker, enum worker_end end, const char *cause) {
    if (worker->cause_known)
        return;
    worker->cause_known = true;
    worker->exit.end = end;
    (void)snprintf(worker->exit.cause, sizeof worker->exit.cause, "%s", cause);
}

static void kill_for(struct worker *worker, enum worker_end end, const char *cause) {
    set_cause(worker, end, cause);
    if (worker->pid > 0 && !worker->exited)
        kill(-worker->pid, SIGKILL);
}

void worker_kill(struct worker *worker) {
    kill_for(worker, WORKER_END_KILLED, "the server stopped the worker");
}

static void take_bytes(struct worker *worker, size_t count) {
    inbox_filled(worker->inbox, count);
    const struct inbox_message *message = NULL;
    enum inbox_status status = INBOX_EMPTY;
    while ((status = inbox_next(worker->inbox, &message, &worker->problem)) == INBOX_MESSAGE)
        worker->on_message(worker->owner, message);
    if (status == INBOX_BROKEN) {
        worker->broken = true;
        worker->exit.explanation = worker->problem.message;
        uv_read_stop((uv_stream_t *)&worker->socket);
        kill_for(worker, WORKER_END_PROTOCOL, "the worker broke the protocol");
    }
}

/* An answer that was sent just before the exit still counts, and its batch must not run again. */
static void read_remains(struct worker *worker) {
    uv_os_fd_t fd = -1;
    CHECK(uv_fileno((uv_handle_t *)&worker->socket, &fd) == 0);
    shutdown(fd, SHUT_RD);
    while (!worker->broken) {
        size_t size = 0;
        char *space = inbox_space(worker->inbox, &size);
        ssize_t count = read(fd, space, size);
        if (count <= 0)
            break;
        take_bytes(worker, (size_t)count);
    }
}

static const char *signal_name(int signal) {
    static const char *const names[] = {
        [SIGHUP] = "SIGHUP",   [SIGINT] = "SIGINT",   [SIGQUIT] = "SIGQUIT", [SIGILL] = "SIGILL",
        [SIGTRAP] = "SIGTRAP", [SIGABRT] = "SIGABRT", [SIGBUS] = "SIGBUS",   [SIGFPE] = "SIGFPE",
        [SIGKILL] = "SIGKILL", [SIGSEGV] = "SIGSEGV", [SIGPIPE] = "SIGPIPE", [SIGALRM] = "SIGALRM",
        [SIGTERM] = "SIGTERM", [SIGSYS] = "SIGSYS",
    };
    return (size_t)signal < COUNT_OF(names) && names[signal] != NULL ? names[signal]
                                                                     : strsignal(signal);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal) {
    struct worker *worker = process->data;
    kill(-worker->pid, SIGKILL); /* Whatever the handler started goes with it. */
    worker->exited = true;
    read_remains(worker);
    output_finish(&worker->output);
    output_finish(&worker->errors);
    char *cause = signal != 0 ? mem_format("the worker was killed by signal %d (%s)", signal,
                                           signal_name(signal))
                              : mem_format("the worker exited with status %d", (int)status);
    set_cause(worker, signal != 0 ? WORKER_END_SIGNAL : WORKER_END_EXIT, cause);
    free(cause);
    worker->exit.signal = signal;
    if (worker->exit.explanation == NULL)
        worker->exit.explanation = worker->errors.last_line;
    finish(worker);
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *space) {
    (void)suggested;
    struct worker *worker = handle->data;
    space->base = inbox_space(worker->inbox, &space->len);
}

static void on_exit_overdue(uv_timer_t *timer) {
    kill_for(timer->data, WORKER_END_PROTOCOL, "the worker closed its socket");
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *space) {
    (void)space;
    struct worker *worker = stream->data;
    if (count >= 0) {
        take_bytes(worker, (size_t)count);
    } else {
        uv_read_stop(stream);
        uv_timer_start(&worker->timer, on_exit_overdue, EXIT_GRACE_MS, 0);
    }
}

/* When the server dies, however it dies, its end of the lifeline closes. The kernel then signals
 * the owner of the other end, and we make that SIGKILL for the worker's whole process group. */
static void arm_lifeline(int read_fd, int pid) {
    fcntl(read_fd, F_SETOWN, -pid);
    fcntl(read_fd, F_SETSIG, SIGKILL);
    fcntl(read_fd, F_SETFL, O_ASYNC);
}

/* Fills both ends of each descriptor, and hands ours to the worker. Returns a libuv status. */
static int open_channels(struct worker *worker, int theirs[FD_COUNT]) {
    uv_pipe_t *const streams[] = {[FD_STDOUT] = &worker->output.pipe,
                                  [FD_STDERR] = &worker->errors.pipe,
                                  [FD_SOCKET] = &worker->socket};
    for (int fd = FD_STDOUT; fd < FD_COUNT; fd++) {
        int ends[2];
        if ((fd == FD_SOCKET ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                             : pipe2(ends, O_CLOEXEC)) != 0)
            return uv_translate_sys_error(errno);
        for (int i = 0; i < 2 && fd == FD_SOCKET; i++)
            setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_BYTES}, sizeof(int));
        if (fd == FD_LIFELINE) {
            theirs[fd] = ends[0];
            worker->lifeline_fd = ends[1];
        } else {
            theirs[fd] = ends[1];
            CHECK(uv_pipe_open(streams[fd], ends[0]) == 0);
        }
    }
    return 0;
}

static int start_process(struct worker *worker, uv_loop_t *loop,
                         const struct worker_options *options) {
    int theirs[FD_COUNT] = {-1, -1, -1, -1, -1};
    int status = open_channels(worker, theirs);
    uv_stdio_container_t stdio[FD_COUNT] = {{.flags = UV_IGNORE}};
    for (int fd = FD_STDOUT; fd < FD_COUNT; fd++)
        stdio[fd] = (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = theirs[fd]};
    const char *argv[] = {options->python, "-u", "-c", bootstrap, options->label, NULL};
    if (status == 0)
        status = uv_spawn(loop, &worker->process,
                          &(uv_process_options_t){.exit_cb = on_process_exit,
                                                  .file = options->python,
                                                  .args = (char **)argv,
                                                  .env = options->environment,
                                                  .cwd = options->directory,
                                                  .flags = UV_PROCESS_DETACHED,
                                                  .stdio_count = FD_COUNT,
                                                  .stdio = stdio});
    if (status == 0) {
        worker->pid = worker->process.pid;
        arm_lifeline(theirs[FD_LIFELINE], worker->pid);
    }
    for (int fd = FD_STDOUT; fd < FD_COUNT && theirs[fd] >= 0; fd++)
        close(theirs[fd]);
    return status;
}

static void on_never_started(uv_timer_t *timer) {
    finish(timer->data);
}

struct worker *worker_spawn(uv_loop_t *loop, const struct worker_options *options) {
    struct worker *worker = mem_zeroed(sizeof *worker);
    worker->pid = -1;
    worker->lifeline_fd = -1;
    worker->inbox = inbox_new(options->mode, options->body_bytes_max);
    worker->on_message = options->on_message;
    worker->on_exit = options->on_exit;
    worker->owner = options->owner;
    CHECK(uv_pipe_init(loop, &worker->socket, 0) == 0);
    CHECK(uv_timer_init(loop, &worker->timer) == 0);
    output_init(&worker->output, loop, options->label, false);
    output_init(&worker->errors, loop, options->label, true);
    worker->process.data = worker->socket.data = worker->timer.data = worker;

    int status = start_process(worker, loop, options);
    if (status != 0) {
        error_set(&worker->problem, ERROR_INTERNAL, "cannot run %s in %s: %s", options->python,
                  options->directory, uv_strerror(status));
        set_cause(worker, WORKER_END_EXIT, "the worker could not be started");
        worker->exit.explanation = worker->problem.message;
        uv_timer_start(&worker->timer, on_never_started, 0, 0);
        return worker;
    }
    output_start(&worker->output);
    output_start(&worker->errors);
    uv_read_start((uv_stream_t *)&worker->socket, on_alloc, on_read);
    outbox_add_load(&worker->outbox, options->load);
    worker_flush(worker);
    return worker;
}

int worker_pid(const struct worker *worker) {
    return worker->pid;
}

void worker_send(struct worker *worker, struct request *request, uint32_t index, uint32_t count) {
    inbox_expect(worker->inbox, request, index, count);
    outbox_add_request(&worker->outbox, request, index, count);
}

void worker_cancel(struct worker *worker, uint64_t request_id) {
    outbox_add_cancel(&worker->outbox, request_id);
}

void worker_pause(struct worker *worker, bool paused) {
    if (paused)
        uv_read_stop((uv_stream_t *)&worker->socket);
    else if (!worker->broken && !worker->exited)
        uv_read_start((uv_stream_t *)&worker->socket, on_alloc, on_read);
}

void worker_flush(struct worker *worker) {
    outbox_flush(&worker->outbox, (uv_stream_t *)&worker->socket);
}
