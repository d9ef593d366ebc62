#include "base/command.h"

#include "base/child.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#define OUTPUT_BYTES_MAX MIB
#define LINE_BYTES_MAX (16 * KIB)
#define POLL_MS 20

bool command_hides(struct str name) {
    return str_is(name, "TS_KEYSTORE_PASS") ||
           (str_starts(name, "FLAMBEAU_") && str_ends(name, "_KEY"));
}

/* Returns 0 or an errno value. */
static int spawn(const struct command *command, int input_fd, int output_fd, int errors_fd,
                 pid_t *pid) {
    struct strlist environment = {0};
    for (char *const *entry = command->environment != NULL ? command->environment : environ;
         *entry != NULL; entry++) {
        if (!command_hides(str_before(str_of(*entry), '=')))
            strlist_add(&environment, "%s", *entry);
    }
    int status =
        child_start(&(struct child_options){.argv = command->argv,
                                            .environment = environment.count > 0 ? environment.items
                                                                                 : (char *[]){NULL},
                                            .fds = (int[]){input_fd, output_fd, errors_fd},
                                            .fd_count = 3,
                                            .group = CHILD_NEW_GROUP},
                    pid);
    strlist_free(&environment);
    return status;
}

/* Reads what poll found ready. At the stream's end, sets its descriptor to -1, which poll
 * ignores. */
static void read_some(struct pollfd *stream, struct buf *into) {
    if (stream->revents == 0)
        return;
    ssize_t count = read(stream->fd, buf_reserve(into, 4 * KIB), 4 * KIB);
    if (count > 0)
        into->len += (size_t)count;
    else if (count == 0 || errno != EINTR)
        stream->fd = -1;
}

/* Logs each whole line of `text` and removes it. An unfinished line stays, unless it is too long or
 * the stream has `ended`. */
static void log_lines(const struct command *command, struct buf *text, bool ended) {
    struct str rest = buf_str(text);
    while (rest.len > 0) {
        struct str line = str_before(rest, '\n');
        if (line.len == rest.len && !ended && line.len < LINE_BYTES_MAX)
            break;
        if (command->errors_are_progress)
            log_info("%.*s", STR_ARG(line));
        else if (str_trim(line).len > 0)
            log_warn("%s: %.*s", command->label != NULL ? command->label : command->argv[0],
                     STR_ARG(line));
        rest = str_skip(rest, min_u64(line.len + 1, rest.len));
    }
    if (rest.len < text->len)
        buf_consume(text, text->len - rest.len);
}

static void pass_lines(const struct command *command, struct buf *output) {
    while (command->on_line != NULL && str_has(buf_str(output), '\n')) {
        struct str line = str_before(buf_str(output), '\n');
        command->on_line(command->data, line);
        buf_consume(output, line.len + 1);
    }
}

/* Returns false if the program had to be killed. */
static bool collect(const struct command *command, pid_t pid, int output_fd, int errors_fd,
                    struct buf *output, int *status) {
    uint64_t deadline_ns = uv_hrtime() + command->timeout_ns;
    struct pollfd streams[] = {{.fd = output_fd, .events = POLLIN},
                               {.fd = errors_fd, .events = POLLIN}};
    struct buf errors = {0};
    bool ended = false;
    while (uv_hrtime() < deadline_ns && output->len <= OUTPUT_BYTES_MAX &&
           (command->cancelled == NULL || !atomic_load(command->cancelled))) {
        bool closed = streams[0].fd < 0 && streams[1].fd < 0;
        ended = closed && waitpid(pid, status, WNOHANG) == pid;
        if (ended)
            break;
        if (poll(streams, COUNT_OF(streams), closed ? 1 : POLL_MS) <= 0)
            continue;
        read_some(&streams[0], output);
        read_some(&streams[1], &errors);
        log_lines(command, &errors, streams[1].fd < 0);
        pass_lines(command, output);
    }
    log_lines(command, &errors, true);
    buf_free(&errors);
    if (ended)
        return true;
    kill(-pid, SIGKILL);
    while (waitpid(pid, status, 0) < 0 && errno == EINTR) {
    }
    return false;
}

static bool run_with_input(const struct command *command, int input_fd, struct buf *output,
                           struct error *error) {
    const char *program = command->argv[0];
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) != 0)
        return fs_error(error, "run", program);
    int errors_fds[2];
    if (pipe2(errors_fds, O_CLOEXEC) != 0) {
        fs_error(error, "run", program);
        close(pipe_fds[0]);
        close(pipe_fds[1]);
        return false;
    }
    pid_t pid = 0;
    int status = 0;
    int problem = spawn(command, input_fd, pipe_fds[1], errors_fds[1], &pid);
    close(pipe_fds[1]);
    close(errors_fds[1]);
    bool ended = problem == 0 && collect(command, pid, pipe_fds[0], errors_fds[0], output, &status);
    close(pipe_fds[0]);
    close(errors_fds[0]);
    errno = problem;
    if (problem != 0)
        return fs_error(error, "run", program);
    if (!ended)
        return error_set(error, ERROR_INTERNAL, "%s ran too long or printed too much", program);
    if (WIFSIGNALED(status))
        return error_set(error, ERROR_INTERNAL, "%s died of signal %d", program, WTERMSIG(status));
    if (WEXITSTATUS(status) != 0)
        return error_set(error, ERROR_INTERNAL, "%s exited with %d", program, WEXITSTATUS(status));
    return true;
}

bool command_run(const struct command *command, struct buf *output, struct error *error) {
    /* Input comes from a file in memory, so that writing it can never block. */
    int input_fd = memfd_create("input", MFD_CLOEXEC);
    if (input_fd < 0)
        return fs_error(error, "run", command->argv[0]);
    bool ok = fs_write_all(input_fd, command->input) && lseek(input_fd, 0, SEEK_SET) == 0
                  ? run_with_input(command, input_fd, output, error)
                  : fs_error(error, "run", command->argv[0]);
    close(input_fd);
    return ok;
}
