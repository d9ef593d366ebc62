/* This uses vfork because posix_spawn cannot change folder or close descriptors in glibc 2.28, and
 * because fork would stall every other thread while it copies the page tables. The child shares the
 * caller's memory until it runs the program, so it may make system calls and little else. */
#include "base/child.h"

#include "base/check.h"
#include "base/str.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* For kernels before 5.9, and for sandboxes that refuse close_range. */
static void close_listed(int first) {
    close(first); /* Makes room for the listing's own descriptor. */
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[4096];
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long offset = 0; offset < size;) {
            const struct dirent64 *entry = (const void *)(entries + offset);
            int64_t fd = 0;
            if (str_to_int(str_of(entry->d_name), &fd) && fd >= first && fd != folder)
                close((int)fd);
            offset += entry->d_reclen;
        }
    }
    close(folder);
}

static bool arrange_descriptors(const struct child_options *options) {
    int count = options->fd_count;
    int sources[CHILD_FDS_MAX];
    for (int fd = 0; fd < count; fd++) {
        /* Move a low source out of the way, because another descriptor may need its number. */
        int source = options->fds[fd];
        sources[fd] = source >= 0 && source < count ? fcntl(source, F_DUPFD, count) : source;
        if (source >= 0 && sources[fd] < 0)
            return false;
    }
    for (int fd = 0; fd < count; fd++) {
        if (sources[fd] < 0)
            close(fd);
        else if (dup2(sources[fd], fd) < 0)
            return false;
    }
    if (syscall(SYS_close_range, count, ~0U, 0) != 0)
        close_listed(count);
    for (int fd = 0; fd < count; fd++) {
        if (sources[fd] < 0 && open("/dev/null", O_RDWR) != fd) /* It takes the lowest number. */
            return false;
    }
    return true;
}

/* Returns only if it fails, with an errno value. */
__attribute__((noinline)) static int run_program(const struct child_options *options) {
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if ((options->group == CHILD_NEW_SESSION && setsid() < 0) ||
        (options->group == CHILD_NEW_GROUP && setpgid(0, 0) != 0) ||
        !arrange_descriptors(options) ||
        (options->directory != NULL && chdir(options->directory) != 0))
        return errno;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvpe(options->argv[0], options->argv, options->environment);
    return errno;
}

int child_start(const struct child_options *options, pid_t *pid) {
    CHECK(options->fd_count <= CHILD_FDS_MAX);
    /* One of our signal handlers must not run in the child, on memory that it shares with us. */
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    volatile int failure = 0;
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork) */
    pid_t child = vfork();
    if (child == 0) {
        failure = run_program(options);
        _exit(127);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork) */
    if (child < 0)
        failure = errno;
    else if (failure != 0)
        waitpid(child, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    *pid = child;
    return failure;
}
