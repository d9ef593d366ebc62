#include "base/task.h"

#include "base/mem.h"

#include <signal.h>
#include <stdbool.h>

struct task {
    uv_async_t finished;
    pthread_t thread;
    bool threaded;
    task_fn *work;
    task_fn *done;
    void *data;
};

static void *run_work(void *argument) {
    struct task *task = argument;
    task->work(task->data);
    uv_async_send(&task->finished);
    return NULL;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void on_finished(uv_async_t *handle) {
    struct task *task = handle->data;
    if (task->threaded)
        pthread_join(task->thread, NULL);
    uv_close((uv_handle_t *)handle, on_closed);
    task->done(task->data);
}

int task_start_thread(pthread_t *thread, void *(*run)(void *), void *data) {
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int status = pthread_create(thread, NULL, run, data);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return status;
}

void task_run(uv_loop_t *loop, task_fn *work, task_fn *done, void *data) {
    struct task *task = mem_zeroed(sizeof *task);
    task->work = work;
    task->done = done;
    task->data = data;
    CHECK(uv_async_init(loop, &task->finished, on_finished) == 0);
    task->finished.data = task;
    task->threaded = task_start_thread(&task->thread, run_work, task) == 0;
    if (!task->threaded)
        /* No thread could be started. Blocking the loop is better than losing the work. */
        run_work(task);
}
