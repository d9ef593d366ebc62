#include "manager/snapshot_writer.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/task.h"
#include "manager/snapshot.h"

#include <inttypes.h>
#include <time.h>

struct callback {
    void (*done)(void *data);
    void *data;
};

struct draft {
    char *path; /* NULL when there is no draft. */
    struct buf contents;
    struct buf callbacks;
};

struct saver {
    const struct registry *registry;
    char *folder;
    int64_t last_stamp;
    struct draft next;

    /* The task's, while `writing.path` is set. */
    struct draft writing;
    bool written;
    struct error error;
};

struct saver *saver_new(const struct registry *registry) {
    struct saver *saver = mem_zeroed(sizeof *saver);
    saver->registry = registry;
    saver->folder = mem_format("%s/config", registry->host.config->log_directory);
    struct strlist names = {0};
    if (registry->host.config->snapshots)
        fs_list(saver->folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (config_is_snapshot_name(names.items[i]))
            saver->last_stamp = strtoll(names.items[i], NULL, 10);
    }
    strlist_free(&names);
    return saver;
}

void saver_free(struct saver *saver) {
    CHECK(saver->writing.path == NULL);
    free(saver->folder);
    free(saver);
}

static void write_draft(void *data) {
    struct saver *saver = data;
    saver->written =
        fs_make_dirs(saver->folder, &saver->error) &&
        fs_write_private(saver->writing.path, buf_str(&saver->writing.contents), &saver->error);
}

static void on_written(void *data);

static void start_writing(struct saver *saver) {
    if (saver->writing.path != NULL || saver->next.path == NULL)
        return;
    saver->writing = saver->next;
    saver->next = (struct draft){0};
    task_run(saver->registry->host.loop, write_draft, on_written, saver);
}

static void on_written(void *data) {
    struct saver *saver = data;
    struct draft draft = saver->writing;
    if (!saver->written)
        log_error("The snapshot was not saved, so a restart will not restore this state: %s",
                  saver->error.message);
    saver->writing = (struct draft){0};
    start_writing(saver);
    for (size_t offset = 0; offset < draft.callbacks.len; offset += sizeof(struct callback)) {
        struct callback callback;
        memcpy(&callback, draft.callbacks.ptr + offset, sizeof callback);
        callback.done(callback.data);
    }
    free(draft.path);
    buf_free(&draft.contents);
    buf_free(&draft.callbacks);
}

/* The local time as yyyyMMddHHmmssSSS. The highest name is the one restored, so each is above the
 * last even if the clock or the time zone has gone back. */
static int64_t next_stamp(struct saver *saver, int64_t now_ms) {
    time_t seconds = now_ms / 1000;
    struct tm local;
    char digits[32];
    (void)strftime(digits, sizeof digits, "%Y%m%d%H%M%S", localtime_r(&seconds, &local));
    int64_t stamp = strtoll(digits, NULL, 10) * 1000 + now_ms % 1000;
    saver->last_stamp = stamp > saver->last_stamp ? stamp : saver->last_stamp + 1;
    return saver->last_stamp;
}

void saver_save(struct saver *saver, const char *kind, void (*done)(void *data), void *data) {
    if (!saver->registry->host.config->snapshots) {
        done(data);
        return;
    }
    int64_t now_ms = clock_epoch_ms();
    struct draft *next = &saver->next;
    free(next->path);
    next->path =
        mem_format("%s/%" PRId64 "-%s.cfg", saver->folder, next_stamp(saver, now_ms), kind);
    next->contents.len = 0;
    snapshot_format(saver->registry, str_after_last(str_of(next->path), '/').ptr, now_ms,
                    &next->contents);
    buf_add_bytes(&next->callbacks, &(struct callback){done, data}, sizeof(struct callback));
    start_writing(saver);
}
