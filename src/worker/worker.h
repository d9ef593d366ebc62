/* worker: one worker process, from its start to its exit. It decides nothing. */
#pragma once

#include "worker/inbox.h"

#include <uv.h>

struct worker; /* Opaque. Frees itself after `on_exit`. */

enum worker_end {
    WORKER_END_EXIT,     /* It exited, or could not be started. */
    WORKER_END_SIGNAL,   /* A signal that we did not send. */
    WORKER_END_PROTOCOL, /* It broke the protocol, and we killed it. */
    WORKER_END_KILLED,   /* By worker_kill. */
};

struct worker_exit {
    enum worker_end end;
    int signal;
    char cause[128];         /* Safe to show to any client. */
    const char *explanation; /* For operators only: its last error line, or why it never started. */
};

struct worker_options {
    const char *python;
    const char *label; /* Names it in logs and in `ps`. */
    const char *directory;
    char **environment;
    const json_t *load;
    enum wire_mode mode;
    uint64_t body_bytes_max;

    /* Never called from inside a worker_ function. Every message comes before the exit. */
    void (*on_message)(void *owner, const struct inbox_message *message);
    void (*on_exit)(void *owner, const struct worker_exit *exit);
    void *owner;
};

/* Cannot fail: a process that does not start is reported as an exit. Keeps no option's memory. */
struct worker *worker_spawn(uv_loop_t *loop, const struct worker_options *options);
/* -1 if it never started. */
int worker_pid(const struct worker *worker);

/* Adds member `index` of a batch of `count`. Nothing is written until worker_flush. */
void worker_send(struct worker *worker, struct request *request, uint32_t index, uint32_t count);
void worker_cancel(struct worker *worker, uint64_t request_id);
void worker_flush(struct worker *worker);
/* Stops reading what it sends, or starts again. Its exit is noticed either way. */
void worker_pause(struct worker *worker, bool paused);
/* Kills its whole process group. */
void worker_kill(struct worker *worker);
