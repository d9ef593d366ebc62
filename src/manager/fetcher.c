#include "manager/fetcher.h"

#include "base/task.h"
#include "store/dependencies.h"

#define RUNNING_MAX 8

void fetcher_init(struct fetcher *fetcher, const struct model_host *host) {
    *fetcher = (struct fetcher){
        .loop = host->loop, .config = host->config, .environment = host->environment.items};
    list_init(&fetcher->waiting);
}

static void open_package(void *data) {
    struct fetch *fetch = data;
    if (fetch->open != NULL) {
        fetch->ok = fetch->open(fetch);
        return;
    }
    struct package_source source = {fetch->registration.url, fetch->registration.signed_for_s3,
                                    fetch->registration.startup};
    fetch->ok = package_open(&fetch->spec.package, fetch->fetcher->config, &source,
                             &fetch->fetcher->cancelled, &fetch->error);
    const char *name = fetch->registration.name != NULL ? fetch->registration.name
                                                        : fetch->spec.package.manifest.name;
    fetch->ok = fetch->ok && dependencies_install(&fetch->spec.package, fetch->fetcher->config,
                                                  fetch->fetcher->environment,
                                                  name != NULL ? name : fetch->registration.url,
                                                  &fetch->fetcher->cancelled, &fetch->error);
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
