/* template: a Python process that has imported a model's heavy libraries, and forks its workers.
 *
 * Whatever goes wrong with it, the worker is told to start by itself, and so reports any real fault
 * in the usual way. */
#pragma once

#include "base/jsonx.h"
#include "base/list.h"
#include "worker/process.h"
#include "worker/reaper.h"

struct template; /* Opaque. */

struct fork_request {
    struct list link;
    const struct process *process; /* Opened, and not started. */
    /* Called once, from the loop, with a child of ours that has `process->theirs`, or else -1. */
    void (*done)(struct fork_request *fork_request, int pid);
};

struct template_options {
    const char *python;
    const char *label;
    const char *directory;
    char **environment;
    const json_t *load; /* A worker's load command. */
};

/* NULL if it cannot be started. Keeps no option's memory. */
struct template *template_start(uv_loop_t *loop, struct reaper *reaper,
                                const struct template_options *options);
/* Ends the process, and not its workers. Fork requests that wait are refused. Accepts NULL. */
void template_close(struct template *template);

enum template_state {
    TEMPLATE_OPEN,
    TEMPLATE_LOST,    /* Its process has ended. Another template may do better. */
    TEMPLATE_USELESS, /* It found nothing to share, or died before it forked. */
};

enum template_state template_state(const struct template *template);
/* The template must be open, and `fork_request` must stay until it is done or cancelled. */
void template_fork(struct template *template, struct fork_request *fork_request);
void template_cancel(struct template *template, struct fork_request *fork_request);
