/* process: starts a worker or a template, with the descriptors of docs/worker-protocol.md. */
#pragma once

#include "base/strlist.h"
#include "worker/output.h"

enum {
    PROCESS_FD_STDOUT = 1,
    PROCESS_FD_STDERR,
    PROCESS_FD_SOCKET,
    PROCESS_FD_LIFELINE,
    PROCESS_FD_COUNT,
};

/* The server's handles to one child process. */
struct process {
    int pid; /* -1 until the process has started. */
    struct output output;
    struct output errors;
    int socket_fd; /* The owner of this struct must close it. */
    int lifeline_fd;
    /* The child's ends of the descriptors, kept open here until the child has them. */
    int theirs[PROCESS_FD_COUNT];
};

struct process_command {
    const struct strlist *argv;
    const char *directory;
    char **environment;
};

/* Makes both ends of each descriptor. Returns a libuv status. Either way, the owner must close
 * both outputs' pipes and then call process_free. */
int process_open(struct process *process, uv_loop_t *loop, const char *label, int socket_type);
/* `status` is a libuv status. If it is 0, process_adopt has been called. */
typedef void process_spawned_fn(struct process *process, int status);
/* Runs a program with the descriptors in `theirs`, in a new session, without blocking the loop.
 * Until the loop calls `done`, leave alone `process` and all that `command` points to. */
void process_spawn(struct process *process, uv_loop_t *loop, const struct process_command *command,
                   process_spawned_fn *done);
/* Records `pid` as the child, arms its lifeline and starts to log its output. The child must
 * already have the descriptors in `theirs`, and must lead a process group. */
void process_adopt(struct process *process, int pid);
/* Closes `theirs` and the lifeline. That kills the child if it still has its end of the
 * lifeline. */
void process_let_go(struct process *process);
void process_free(struct process *process);
