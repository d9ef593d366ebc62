#include "manager/change.h"

#include "manager/snapshot_writer.h"

void *operation_begin(struct manager *manager, struct caller caller, size_t size) {
    struct operation *operation = mem_zeroed(size);
    operation->manager = manager;
    operation->caller = caller;
    operation->holds = 1;
    manager->busy++;
    return operation;
}

void *operation_hold(struct operation *operation) {
    operation->holds++;
    return operation;
}

void operation_release(void *data) {
    struct operation *operation = data;
    if (--operation->holds > 0)
        return;
    struct manager *manager = operation->manager;
    if (operation->caller.done != NULL)
        operation->caller.done(operation->caller.data,
                               &(struct outcome){operation->failed ? &operation->error : NULL,
                                                 operation->status, operation->text});
    free(operation->text);
    free(operation);
    void (*on_stopped)(void *data) = manager->on_stopped;
    if (--manager->busy == 0 && on_stopped != NULL) {
        manager->on_stopped = NULL;
        on_stopped(manager->stopped_data);
    }
}

void operation_succeed(struct operation *operation, int status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    free(operation->text);
    operation->text = mem_vformat(format, args);
    va_end(args);
    operation->status = status;
}

void operation_fail(struct operation *operation, const struct error *error) {
    operation->failed = true;
    operation->error = *error;
}

void operation_save(struct operation *operation, const char *kind) {
    saver_save(operation->manager->saver, kind, operation_release, operation_hold(operation));
}

void operation_remove(struct operation *operation, struct model *model, uint64_t grace_ns,
                      bool with_download) {
    registry_remove(&operation->manager->registry, model,
                    (struct registry_removal){grace_ns, with_download, operation_release,
                                              operation_hold(operation)});
}
