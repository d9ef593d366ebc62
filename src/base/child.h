/* child: starts a program with the descriptors that it is given, and no others.
 *
 * Close-on-exec is not enough for that. Libraries such as libcurl open descriptors without it, and
 * the server's own parent may have left some open. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#define CHILD_FDS_MAX 8

enum child_group {
    CHILD_SAME_GROUP,
    CHILD_NEW_GROUP,
    CHILD_NEW_SESSION,
};

struct child_options {
    char *const *argv; /* The program is looked up on PATH. */
    char *const *environment;
    const char *directory; /* NULL for the caller's. */
    /* The child's descriptor N is a copy of `fds[N]`, or /dev/null if that is -1. */
    const int *fds;
    int fd_count;
    enum child_group group;
};

/* Blocks the calling thread until the program runs, with every signal at its default. Returns 0 or
 * an errno value. After a success, the caller must wait for `*pid`. */
int child_start(const struct child_options *options, pid_t *pid);
