#include "worker/process.h"

#include "base/child.h"
#include "base/mem.h"
#include "base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET_BUFFER_BYTES (4 * MIB)

int process_open(struct process *process, uv_loop_t *loop, const char *label, int socket_type) {
    *process = (struct process){
        .pid = -1, .socket_fd = -1, .lifeline_fd = -1, .theirs = {-1, -1, -1, -1, -1}};
    output_init(&process->output, loop, label, false);
    output_init(&process->errors, loop, label, true);
    for (int fd = PROCESS_FD_STDOUT; fd < PROCESS_FD_COUNT; fd++) {
        int ends[2];
        if ((fd == PROCESS_FD_SOCKET ? socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends)
                                     : pipe2(ends, O_CLOEXEC)) != 0)
            return uv_translate_sys_error(errno);
        process->theirs[fd] = ends[fd != PROCESS_FD_LIFELINE];
        if (fd == PROCESS_FD_LIFELINE) {
            process->lifeline_fd = ends[1];
        } else if (fd == PROCESS_FD_SOCKET) {
            process->socket_fd = ends[0];
            for (int i = 0; i < 2; i++)
                setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_BYTES},
                           sizeof(int));
        } else {
            struct output *output = fd == PROCESS_FD_STDOUT ? &process->output : &process->errors;
            CHECK(uv_pipe_open(&output->pipe, ends[0]) == 0);
        }
    }
    return 0;
}

struct spawn {
    uv_work_t work;
    struct process *process;
    struct process_command command;
    process_spawned_fn *done;
    pid_t pid;
    int failure; /* An errno value. */
};

static void start_child(uv_work_t *work) {
    struct spawn *spawn = work->data;
    spawn->failure = child_start(&(struct child_options){.argv = spawn->command.argv->items,
                                                         .environment = spawn->command.environment,
                                                         .directory = spawn->command.directory,
                                                         .fds = spawn->process->theirs,
                                                         .fd_count = PROCESS_FD_COUNT,
                                                         .group = CHILD_NEW_SESSION},
                                 &spawn->pid);
}

static void on_child_started(uv_work_t *work, int status) {
    (void)status;
    struct spawn *spawn = work->data;
    if (spawn->failure == 0)
        process_adopt(spawn->process, spawn->pid);
    spawn->done(spawn->process, uv_translate_sys_error(spawn->failure));
    free(spawn);
}

/* This uses libuv's pool instead of a task, because the pool's threads last as long as the server.
 * A library in the worker may ask for a signal at its parent's death (PR_SET_PDEATHSIG), and the
 * kernel sends that when the thread that started the worker ends. */
void process_spawn(struct process *process, uv_loop_t *loop, const struct process_command *command,
                   process_spawned_fn *done) {
    struct spawn *spawn = mem_zeroed(sizeof *spawn);
    *spawn =
        (struct spawn){.work.data = spawn, .process = process, .command = *command, .done = done};
    /* The first call starts the pool's threads. Like all of ours, they must receive no signals. */
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    CHECK(uv_queue_work(loop, &spawn->work, start_child, on_child_started) == 0);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static void close_theirs(struct process *process) {
    for (int fd = PROCESS_FD_STDOUT; fd < PROCESS_FD_COUNT; fd++) {
        if (process->theirs[fd] >= 0)
            close(process->theirs[fd]);
        process->theirs[fd] = -1;
    }
}

void process_adopt(struct process *process, int pid) {
    process->pid = pid;
    /* When the server dies, however it dies, its end of the lifeline closes. The kernel then
     * signals the owner of the other end, and we make that SIGKILL for the whole process group. */
    int lifeline = process->theirs[PROCESS_FD_LIFELINE];
    fcntl(lifeline, F_SETOWN, -pid);
    fcntl(lifeline, F_SETSIG, SIGKILL);
    fcntl(lifeline, F_SETFL, O_ASYNC);
    close_theirs(process);
    output_start(&process->output);
    output_start(&process->errors);
}

void process_let_go(struct process *process) {
    close_theirs(process);
    if (process->lifeline_fd >= 0)
        close(process->lifeline_fd);
    process->lifeline_fd = -1;
}

void process_free(struct process *process) {
    output_free(&process->output);
    output_free(&process->errors);
}
