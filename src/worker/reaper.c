#include "worker/reaper.h"

#include "base/idmap.h"
#include "base/list.h"
#include "base/mem.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

struct watch {
    struct list link;
    pid_t pid;
    reaper_fn *on_exit;
    void *data;
};

struct reaper {
    uv_signal_t signal;
    struct idmap watches; /* By pid. */
    struct list all;      /* The same watches. */
    bool adopts;
};

static void report(struct reaper *reaper, pid_t pid, int status) {
    struct watch *watch = idmap_take(&reaper->watches, (uint64_t)pid);
    if (watch == NULL)
        return;
    list_remove(&watch->link);
    watch->on_exit(watch->data, status);
    free(watch);
}

static void on_child_signal(uv_signal_t *signal, int number) {
    (void)number;
    struct reaper *reaper = signal->data;
    int status = 0;
    /* Adopted orphans become children of this thread. __WNOTHREAD leaves alone the children of
     * other threads, such as a command that a task waits for, or a worker that is not watched yet.
     */
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WNOTHREAD)) > 0;)
        report(reaper, pid, status);
    LIST_EACH (link, &reaper->all) {
        pid_t pid = CONTAINER_OF(link, struct watch, link)->pid;
        if (waitpid(pid, &status, WNOHANG) == pid)
            report(reaper, pid, status);
    }
    if (reaper->watches.count == 0)
        uv_unref((uv_handle_t *)signal);
}

struct reaper *reaper_new(uv_loop_t *loop) {
    struct reaper *reaper = mem_zeroed(sizeof *reaper);
    list_init(&reaper->all);
    reaper->adopts = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    CHECK(uv_signal_init(loop, &reaper->signal) == 0);
    reaper->signal.data = reaper;
    CHECK(uv_signal_start(&reaper->signal, on_child_signal, SIGCHLD) == 0);
    uv_unref((uv_handle_t *)&reaper->signal);
    return reaper;
}

static void on_closed(uv_handle_t *signal) {
    free(signal->data);
}

void reaper_close(struct reaper *reaper) {
    CHECK(reaper->watches.count == 0);
    idmap_free(&reaper->watches);
    uv_close((uv_handle_t *)&reaper->signal, on_closed);
}

bool reaper_adopts(const struct reaper *reaper) {
    return reaper->adopts;
}

bool reaper_watch(struct reaper *reaper, int pid, reaper_fn *on_exit, void *data) {
    siginfo_t ended = {0};
    if (waitid(P_PID, (id_t)pid, &ended, WEXITED | WNOHANG | WNOWAIT) != 0)
        return false;
    if (ended.si_pid != 0)
        raise(SIGCHLD); /* The signal for its exit may have come and gone. */
    struct watch *watch = idmap_get(&reaper->watches, (uint64_t)pid);
    if (watch == NULL) {
        watch = mem_zeroed(sizeof *watch);
        watch->pid = pid;
        list_append(&reaper->all, &watch->link);
        idmap_put(&reaper->watches, (uint64_t)pid, watch);
    }
    watch->on_exit = on_exit;
    watch->data = data;
    uv_ref((uv_handle_t *)&reaper->signal);
    return true;
}
