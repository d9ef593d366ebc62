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

struct snapshot_writer {
    const struct model_host *host;
    const struct registry *registry;
    char *folder;
    int64_t last_stamp;
    struct draft next;

    /* The writing task owns these fields while `writing.path` is set. */
    struct draft writing;
    bool written;
    struct error error;
};

struct snapshot_writer *snapshot_writer_new(const struct model_host *host,
                                            const struct registry *registry) {
    struct snapshot_writer *writer = mem_zeroed(sizeof *writer);
    writer->host = host;
    writer->registry = registry;
    writer->folder = mem_format("%s/config", host->config->log_directory);
    struct strlist names = {0};
    if (host->config->snapshots)
        fs_list(writer->folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (config_is_snapshot_name(names.items[i]))
            writer->last_stamp = strtoll(names.items[i], NULL, 10);
    }
    strlist_free(&names);
    return writer;
}

void snapshot_writer_free(struct snapshot_writer *writer) {
    CHECK(writer->writing.path == NULL);
    free(writer->folder);
    free(writer);
}

static void write_draft(void *data) {
    struct snapshot_writer *writer = data;
    writer->written =
        fs_make_dirs(writer->folder, &writer->error) &&
        fs_write_private(writer->writing.path, buf_str(&writer->writing.contents), &writer->error);
}

static void on_written(void *data);

static void start_writing(struct snapshot_writer *writer) {
    if (writer->writing.path != NULL || writer->next.path == NULL)
        return;
    writer->writing = writer->next;
    writer->next = (struct draft){0};
    task_run(writer->host->loop, write_draft, on_written, writer);
}

static void on_written(void *data) {
    struct snapshot_writer *writer = data;
    struct draft draft = writer->writing;
    if (!writer->written)
        log_error("The snapshot was not saved, so a restart will not restore this state: %s",
                  writer->error.message);
    writer->writing = (struct draft){0};
    start_writing(writer);
    for (size_t offset = 0; offset < draft.callbacks.len; offset += sizeof(struct callback)) {
        struct callback callback;
        memcpy(&callback, draft.callbacks.ptr + offset, sizeof callback);
        callback.done(callback.data);
    }
    free(draft.path);
    buf_free(&draft.contents);
    buf_free(&draft.callbacks);
}

/* Returns the local time as yyyyMMddHHmmssSSS. The snapshot with the highest name is the one
 * restored, so each stamp is above the last, even if the clock or the time zone has gone back. */
static int64_t next_stamp(struct snapshot_writer *writer, int64_t now_ms) {
    time_t seconds = now_ms / 1000;
    struct tm local;
    char digits[32];
    (void)strftime(digits, sizeof digits, "%Y%m%d%H%M%S", localtime_r(&seconds, &local));
    int64_t stamp = strtoll(digits, NULL, 10) * 1000 + now_ms % 1000;
    writer->last_stamp = stamp > writer->last_stamp ? stamp : writer->last_stamp + 1;
    return writer->last_stamp;
}

void snapshot_writer_save(struct snapshot_writer *writer, const char *kind,
                          void (*done)(void *data), void *data) {
    if (!writer->host->config->snapshots) {
        done(data);
        return;
    }
    int64_t now_ms = clock_epoch_ms();
    struct draft *next = &writer->next;
    free(next->path);
    next->path =
        mem_format("%s/%" PRId64 "-%s.cfg", writer->folder, next_stamp(writer, now_ms), kind);
    next->contents.len = 0;
    snapshot_format(writer->host->config, writer->registry,
                    str_after_last(str_of(next->path), '/').ptr, now_ms, &next->contents);
    buf_add_bytes(&next->callbacks, &(struct callback){done, data}, sizeof(struct callback));
    start_writing(writer);
}
