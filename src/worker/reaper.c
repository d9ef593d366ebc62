#include "worker/reaper.h"

#include "base/idmap.h"
#include "base/mem.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

struct watch {
    reaper_fn *on_exit;
    void *data;
};

struct reaper {
    uv_signal_t signal;
    struct idmap watches;
    bool adopts;
};

static void on_child_signal(uv_signal_t *signal, int number) {
    (void)number;
    struct reaper *reaper = signal->data;
    int status = 0;
    /* __WNOTHREAD leaves alone the commands that a task's thread runs and waits for. Adopted
     * orphans become children of this thread, so they are reaped here. */
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WNOTHREAD)) > 0;) {
        struct watch *watch = idmap_take(&reaper->watches, (uint64_t)pid);
        if (watch != NULL)
            watch->on_exit(watch->data, status);
        free(watch);
    }
    if (reaper->watches.count == 0)
        uv_unref((uv_handle_t *)signal);
}

struct reaper *reaper_new(uv_loop_t *loop) {
    struct reaper *reaper = mem_zeroed(sizeof *reaper);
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
    siginfo_t ignored;
    if (waitid(P_PID, (id_t)pid, &ignored, WEXITED | WNOHANG | WNOWAIT | __WNOTHREAD) != 0)
        return false;
    struct watch *watch = mem_resize(idmap_take(&reaper->watches, (uint64_t)pid), sizeof *watch);
    *watch = (struct watch){on_exit, data};
    idmap_put(&reaper->watches, (uint64_t)pid, watch);
    uv_ref((uv_handle_t *)&reaper->signal);
    return true;
}
