#include "manager/fetcher.h"

#include "base/task.h"

#define RUNNING_MAX 8

void fetcher_init(struct fetcher *fetcher, const struct model_host *host) {
    *fetcher = (struct fetcher){
        .loop = host->loop, .config = host->config, .environment = host->environment.items};
    list_init(&fetcher->waiting);
}

static void open_package(void *data) {
    struct fetch *fetch = data;
    struct fetcher *fetcher = fetch->fetcher;
    fetch->ok =
        fetch->open != NULL
            ? fetch->open(fetch)
            : registration_prepare(&fetch->registration, fetcher->config, fetcher->environment,
                                   &fetcher->cancelled, &fetch->spec, &fetch->error);
}

static void on_opened(void *data);

static void start_next(struct fetcher *fetcher) {
    if (fetcher->running == RUNNING_MAX || list_empty(&fetcher->waiting))
        return;
    fetcher->running++;
    task_run(fetcher->loop, open_package, on_opened,
             CONTAINER_OF(list_pop(&fetcher->waiting), struct fetch, link));
}

static void on_opened(void *data) {
    struct fetch *fetch = data;
    fetch->fetcher->running--;
    fetch->fetcher->pending--;
    start_next(fetch->fetcher);
    fetch->done(fetch);
}

void fetcher_start(struct fetcher *fetcher, struct fetch *fetch) {
    fetch->fetcher = fetcher;
    fetcher->pending++;
    list_append(&fetcher->waiting, &fetch->link);
    start_next(fetcher);
}

static void remove_package(void *data) {
    struct package *package = &((struct fetch *)data)->spec.package;
    package_remove(package, package->downloaded);
}

static void on_removed(void *data) {
    struct fetch *fetch = data;
    fetch->done(fetch);
}

void fetcher_undo(struct fetch *fetch, void (*done)(struct fetch *fetch)) {
    fetch->done = done;
    task_run(fetch->fetcher->loop, remove_package, on_removed, fetch);
}

void fetch_free(struct fetch *fetch) {
    registration_free(&fetch->registration);
    model_spec_free(&fetch->spec);
}
