/* command: runs a helper program to its end, with no shell. It blocks, so use it in a task. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <stdatomic.h>

struct command {
    char *const *argv;        /* The program is looked up on PATH. */
    char *const *environment; /* NULL for the server's own. Its keys are always left out. */
    struct str input;
    uint64_t timeout_ns;
    const atomic_bool *cancelled; /* May be NULL. */
    /* Each line of its standard error is logged as a warning, after this or the program's name. */
    const char *label;
    bool errors_are_progress; /* Log those lines as plain information instead. */
    /* If set, this is called with each whole line of the standard output as it comes. Such lines
     * are left out of `output`. */
    void (*on_line)(void *data, struct str line);
    void *data;
};

/* Appends up to 1 MiB of the standard output to `output`. Fails unless the program exits with 0. */
bool command_run(const struct command *command, struct buf *output, struct error *error);
/* Whether an environment variable holds one of the server's keys, which no child may get. */
bool command_hides(struct str name);
