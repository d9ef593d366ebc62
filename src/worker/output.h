/* output: copies what a worker prints to the model log, line by line. */
#pragma once

#include "base/buf.h"
#include "base/log.h"

#include <uv.h>

struct output {
    uv_pipe_t pipe;
    enum log_level level;
    char *thread;
    struct buf line;
    /* The last line that was not blank. It often says why a worker could not start. */
    char last_line[256];
};

/* The caller opens `pipe`. When done, the caller closes `pipe` and then calls output_free. */
void output_init(struct output *output, uv_loop_t *loop, const char *label, bool errors);
void output_start(struct output *output);
/* Logs what the pipe still holds, for a worker that has exited. */
void output_finish(struct output *output);
void output_free(struct output *output);
