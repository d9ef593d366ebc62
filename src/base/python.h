/* python: how the server calls into its own Python package. */
#pragma once

#include "base/strlist.h"

/* The program for `python -c` that calls `main` in one of our modules. It first takes the current
 * folder off sys.path, because that may be a model's folder, whose files must not shadow our
 * imports. */
#define PYTHON_CALL_MAIN(module)                                                                   \
    "import sys; sys.path[:] = filter(None, sys.path); from " module " import main; main()"

/* Adds the words that run such a program unbuffered, with a label for `ps`. */
static inline void python_command(struct strlist *argv, const char *python, const char *program,
                                  const char *label) {
    const char *const words[] = {python, "-u", "-c", program, label};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        strlist_add(argv, "%s", words[i]);
}
