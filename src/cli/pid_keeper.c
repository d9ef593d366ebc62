#include "cli/pid_keeper.h"

#include "base/mem.h"
#include "base/task.h"
#include "base/units.h"

#include <string.h>

#define CHECK_INTERVAL_NS (500 * NS_PER_MS)

struct pid_keeper {
    struct pid_file *file;
    pthread_t thread;
    uv_mutex_t mutex;
    uv_cond_t woken;
    bool stopping;
};

static void *keep(void *data) {
    struct pid_keeper *keeper = data;
    uv_mutex_lock(&keeper->mutex);
    while (!keeper->stopping) {
        if (uv_cond_timedwait(&keeper->woken, &keeper->mutex, CHECK_INTERVAL_NS) == UV_ETIMEDOUT)
            pid_file_put_back(keeper->file);
    }
    uv_mutex_unlock(&keeper->mutex);
    return NULL;
}

static void free_keeper(struct pid_keeper *keeper) {
    uv_cond_destroy(&keeper->woken);
    uv_mutex_destroy(&keeper->mutex);
    free(keeper);
}

struct pid_keeper *pid_keeper_start(struct pid_file *file, struct error *error) {
    struct pid_keeper *keeper = mem_zeroed(sizeof *keeper);
    keeper->file = file;
    CHECK(uv_mutex_init(&keeper->mutex) == 0);
    CHECK(uv_cond_init(&keeper->woken) == 0);
    int status = task_start_thread(&keeper->thread, keep, keeper);
    if (status == 0)
        return keeper;
    error_set(error, ERROR_INTERNAL, "cannot start a thread: %s", strerror(status));
    free_keeper(keeper);
    return NULL;
}

void pid_keeper_stop(struct pid_keeper *keeper) {
    uv_mutex_lock(&keeper->mutex);
    keeper->stopping = true;
    uv_cond_signal(&keeper->woken);
    uv_mutex_unlock(&keeper->mutex);
    pthread_join(keeper->thread, NULL);
    free_keeper(keeper);
}
