/* last_words: picks out of a worker's standard error the lines that explain its death. No I/O.
 * Zero-initialise it. */
#pragma once

#include "base/buf.h"

#define LAST_WORDS_LINE_BYTES 512

struct last_words {
    const char *directory; /* The model's folder, which holds the handler's code. Borrowed. */
    char line[LAST_WORDS_LINE_BYTES]; /* The last line that was not blank. */
    uint64_t line_ns;

    /* Python's faulthandler prints every thread's stack when native code crashes. */
    enum {
        LAST_WORDS_NO_CRASH,
        LAST_WORDS_OTHER_THREAD,
        LAST_WORDS_CRASHED_THREAD
    } place;
    char innermost_frame[LAST_WORDS_LINE_BYTES];
    char handler_frame[LAST_WORDS_LINE_BYTES];
};

void last_words_add(struct last_words *words, struct str line, uint64_t now_ns);

/* Call this when the worker has shown that it survived what it printed so far. */
static inline void last_words_forget(struct last_words *words) {
    words->line[0] = '\0';
}

/* Call this before asking the worker for its stacks, which then come with no heading. */
void last_words_expect_stacks(struct last_words *words);
/* Adds to the sentence in `out` the line that the last stacks showed to be running, if any. */
void last_words_add_place(const struct last_words *words, struct buf *out);
/* Adds to the sentence in `out` whatever explains an end by `signal`, which is 0 for an exit. */
void last_words_explain(const struct last_words *words, int signal, uint64_t now_ns,
                        struct buf *out);
