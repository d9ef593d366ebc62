#include "worker/process.h"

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

static void free_handle(uv_handle_t *handle) {
    free(handle);
}

int process_spawn(struct process *process, uv_loop_t *loop, const struct process_command *command) {
    uv_stdio_container_t stdio[PROCESS_FD_COUNT] = {{.flags = UV_IGNORE}};
    for (int fd = PROCESS_FD_STDOUT; fd < PROCESS_FD_COUNT; fd++)
        stdio[fd] = (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = process->theirs[fd]};
    uv_process_t *handle = mem_zeroed(sizeof *handle);
    int status = uv_spawn(loop, handle,
                          &(uv_process_options_t){.file = command->argv->items[0],
                                                  .args = command->argv->items,
                                                  .env = command->environment,
                                                  .cwd = command->directory,
                                                  .flags = UV_PROCESS_DETACHED,
                                                  .stdio_count = PROCESS_FD_COUNT,
                                                  .stdio = stdio});
    if (status == 0)
        process_adopt(process, handle->pid);
    uv_close((uv_handle_t *)handle, free_handle); /* The reaper waits for the child, not libuv. */
    return status;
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
