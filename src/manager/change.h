/* operation: a management call that is under way. Private to the manager's files. */
#pragma once

#include "manager/manager.h"

struct operation {
    struct manager *manager;
    struct caller caller;
    int holds; /* It ends when the last is released. */
    bool failed;
    struct error error;
    int status;
    char *text;
};

/* Begins with one hold. `size` is that of the caller's struct, which starts with the operation. */
void *operation_begin(struct manager *manager, struct caller caller, size_t size);
/* Adds a hold and returns the operation, to be passed with operation_release as a callback. */
void *operation_hold(struct operation *operation);
void operation_release(void *data);

void operation_succeed(struct operation *operation, int status, const char *format, ...)
    PRINTF_LIKE(3, 4);
void operation_fail(struct operation *operation, const struct error *error);
/* Holds the operation until a snapshot of the present state is on disk. */
void operation_save(struct operation *operation, const char *kind);
/* Holds the operation until the model is gone. */
void operation_remove(struct operation *operation, struct model *model, uint64_t grace_ns,
                      bool with_download);
/* Holds the operation until the workflow, its nodes and what they downloaded are gone. */
void operation_remove_workflow(struct operation *operation, struct workflow *workflow,
                               uint64_t grace_ns);

/* Whether a registration may begin. */
bool manager_check_order(const struct manager *manager, const struct order *order,
                         struct error *error);
/* Turns a finished fetch into a model, or returns NULL with the reason in `fetch->error`. */
struct model *manager_admit(struct manager *manager, struct fetch *fetch);
bool manager_check_workers(int64_t count, struct error *error);
