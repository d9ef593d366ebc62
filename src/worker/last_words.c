#include "worker/last_words.h"

#include "base/units.h"

#include <signal.h>
#include <stdio.h>

/* An older line is not about the death. This allows for the time that a large process takes to give
 * back its memory. */
#define RECENT_NS (10 * NS_PER_S)

static void keep(char place[LAST_WORDS_LINE_BYTES], struct str text) {
    (void)snprintf(place, LAST_WORDS_LINE_BYTES, "%.*s", STR_ARG(text));
}

/* `frame` is like: File "/tmp/model/handler.py", line 12 in handle */
static void add_frame(struct last_words *words, struct str frame) {
    if (words->innermost_frame[0] == '\0')
        keep(words->innermost_frame, frame);
    struct str path = str_skip(frame, strlen("File \""));
    if (words->handler_frame[0] == '\0' && str_starts(path, words->directory) &&
        str_starts(str_skip(path, strlen(words->directory)), "/"))
        keep(words->handler_frame, frame);
}

void last_words_expect_stacks(struct last_words *words) {
    words->place = LAST_WORDS_OTHER_THREAD;
    words->innermost_frame[0] = words->handler_frame[0] = '\0';
}

/* Returns whether the line is part of a crash report. */
static bool add_crash_line(struct last_words *words, struct str line) {
    if (str_starts(line, "Fatal Python error: ")) {
        last_words_expect_stacks(words);
    } else if (words->place == LAST_WORDS_NO_CRASH) {
        return false;
    } else if (str_starts(line, "Current thread 0x") || str_starts(line, "Stack (most recent")) {
        words->place = LAST_WORDS_CRASHED_THREAD;
    } else if (str_starts(line, "Thread 0x")) {
        words->place = LAST_WORDS_OTHER_THREAD;
    } else if (str_starts(line, "  File \"") && words->place == LAST_WORDS_CRASHED_THREAD) {
        add_frame(words, str_trim(line));
    } else {
        return str_starts(line, "  ") || str_starts(line, "Extension modules: ") ||
               str_starts(line, "Python runtime state: ") || str_starts(line, "Current thread's ");
    }
    return true;
}

void last_words_add(struct last_words *words, struct str line, uint64_t now_ns) {
    if (str_trim(line).len == 0 || add_crash_line(words, line))
        return;
    keep(words->line, line);
    words->line_ns = now_ns;
}

void last_words_add_place(const struct last_words *words, struct buf *out) {
    const char *frame =
        words->handler_frame[0] != '\0' ? words->handler_frame : words->innermost_frame;
    if (frame[0] != '\0')
        buf_format(out, " in %s", frame);
}

void last_words_explain(const struct last_words *words, int signal, uint64_t now_ns,
                        struct buf *out) {
    bool crashed = signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL ||
                   signal == SIGABRT;
    if (crashed)
        last_words_add_place(words, out);
    /* A process that exits or aborts has often said why. Any other signal takes it by surprise. */
    if ((signal == 0 || signal == SIGABRT) && words->line[0] != '\0' &&
        now_ns - words->line_ns <= RECENT_NS)
        buf_format(out, "; its last words: %s", words->line);
}
