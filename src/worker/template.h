/* template: a Python process that has imported a model's heavy libraries, and forks its workers.
 *
 * If anything goes wrong with the template, the worker is started directly instead. Any real fault
 * in the model is then reported in the usual way. */
#pragma once

#include "base/jsonx.h"
#include "base/list.h"
#include "worker/process.h"
#include "worker/reaper.h"

struct template; /* Opaque. */

struct fork_request {
    struct list link;
    const struct process *process; /* Opened, and not started. */
    /* Called once, from the loop. `pid` is a child of the server that has the descriptors in
     * `process->theirs`, or -1 if the template could not fork one. */
    void (*done)(struct fork_request *fork_request, int pid);
};

struct template_options {
    const char *python;
    const char *label;
    const char *directory;
    char **environment; /* Must outlive the template. */
    const json_t *load; /* A worker's load command. */
};

/* Returns NULL if the server is out of descriptors. Copies the options' texts. */
struct template *template_start(uv_loop_t *loop, struct reaper *reaper,
                                const struct template_options *options);
/* Kills the template's process, but not the workers that it forked. Pending fork requests fail.
 * Accepts NULL. */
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
