#include "worker/template.h"

#include "base/mem.h"
#include "base/python.h"
#include "worker/descriptors.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define PASSED_FDS (PROCESS_FD_COUNT - PROCESS_FD_STDOUT)

struct template {
    struct reaper *reaper;
    struct process process;
    struct strlist argv;
    char *directory;
    uv_poll_t poll; /* Initialised once the process has started. */
    /* What the template must know of the model. Sent with every fork request. */
    struct buf greeting;
    struct list fork_requests;
    struct fork_request *asked; /* The first of `fork_requests`, once it has been sent. */
    bool has_forked;
    enum template_state state;
    int refs; /* One each for the owner, the process, and every handle that is closing. */
};

static void unref(struct template *template) {
    if (--template->refs > 0)
        return;
    process_free(&template->process);
    strlist_free(&template->argv);
    free(template->directory);
    buf_free(&template->greeting);
    free(template);
}

static void on_closed(uv_handle_t *handle) {
    unref(handle->data);
}

static void close_handle(struct template *template, void *any) {
    uv_handle_t *handle = any;
    handle->data = template;
    template->refs++;
    uv_close(handle, on_closed);
}

static void let_go(struct template *template) {
    struct process *process = &template->process;
    if (template->poll.loop != NULL)
        close_handle(template, &template->poll);
    if (process->socket_fd >= 0)
        close(process->socket_fd);
    process_let_go(process);
    close_handle(template, &process->output.pipe);
    close_handle(template, &process->errors.pipe);
}

/* Kills the template. Only the first call has an effect, so the first `state` is kept. */
static void end(struct template *template, enum template_state state) {
    if (template->state != TEMPLATE_OPEN)
        return;
    template->state = state;
    if (template->process.pid < 0)
        return; /* on_spawned will kill it. */
    uv_poll_stop(&template->poll);
    kill(-template->process.pid, SIGKILL);
}

static void refuse_fork_requests(struct template *template) {
    template->asked = NULL;
    for (struct list *link; (link = list_pop(&template->fork_requests)) != NULL;) {
        struct fork_request *fork_request = CONTAINER_OF(link, struct fork_request, link);
        fork_request->done(fork_request, -1);
    }
}

static void on_exit_of_process(void *data, int status) {
    (void)status;
    struct template *template = data;
    /* The template may have forked a worker just before it exited. That worker already has the
     * fork request's descriptors, so use it instead of starting another. */
    int32_t pid = 0;
    if (template->asked != NULL &&
        recv(template->process.socket_fd, &pid, sizeof pid, MSG_DONTWAIT) == sizeof pid &&
        pid > 1) {
        list_remove(&template->asked->link);
        template->asked->done(template->asked, pid);
    }
    end(template, template->has_forked ? TEMPLATE_LOST : TEMPLATE_USELESS);
    output_finish(&template->process.output);
    output_finish(&template->process.errors);
    let_go(template);
    refuse_fork_requests(template);
    unref(template);
}

/* Sends the next fork request. Only one is outstanding at a time, so that descriptors never pile up
 * in the socket. */
static void ask_next(struct template *template) {
    if (template->asked != NULL || list_empty(&template->fork_requests) ||
        template->state != TEMPLATE_OPEN || template->process.pid < 0)
        return;
    template->asked = CONTAINER_OF(template->fork_requests.next, struct fork_request, link);
    if (!descriptors_send(template->process.socket_fd, buf_str(&template->greeting),
                          &template->asked->process->theirs[PROCESS_FD_STDOUT], PASSED_FDS))
        end(template, TEMPLATE_USELESS);
}

static void on_exit_unwanted(void *data, int status) {
    (void)data, (void)status;
}

/* Handles a template that found nothing to share, and so became the worker itself. */
static void give_way(struct template *template, struct fork_request *fork_request) {
    template->state = TEMPLATE_USELESS;
    reaper_watch(template->reaper, template->process.pid, on_exit_unwanted, NULL);
    output_finish(&template->process.output);
    output_finish(&template->process.errors);
    let_go(template);
    fork_request->done(fork_request, template->process.pid);
    refuse_fork_requests(template);
    unref(template);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct template *template = poll->data;
    int32_t pid = 0;
    ssize_t count = recv(template->process.socket_fd, &pid, sizeof pid, MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count != sizeof pid || pid <= 1 || template->asked == NULL) {
        end(template, template->has_forked ? TEMPLATE_LOST : TEMPLATE_USELESS);
        return;
    }
    struct fork_request *fork_request = template->asked;
    template->asked = NULL;
    list_remove(&fork_request->link);
    if (pid == template->process.pid) {
        give_way(template, fork_request);
        return;
    }
    template->has_forked = true;
    ask_next(template);
    fork_request->done(fork_request, pid);
}

static void write_greeting(struct buf *out, const json_t *load) {
    static const char *const names[] = {"model_dir", "handler", "python_path", "threads"};
    json_t *greeting = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        json_object_set(greeting, names[i], json_object_get(load, names[i]));
    /* A whole manifest may not fit in a packet, and the template needs only these two names. */
    const json_t *model = json_object_get(json_object_get(load, "manifest"), "model");
    json_object_set_new(greeting, "manifest",
                        json_pack("{s{sO* sO*}}", "model", "modelFile",
                                  json_object_get(model, "modelFile"), "serializedFile",
                                  json_object_get(model, "serializedFile")));
    jsonx_dump(out, greeting, JSON_COMPACT);
    json_decref(greeting);
}

static void on_spawned(struct process *process, int status) {
    struct template *template = CONTAINER_OF(process, struct template, process);
    if (status != 0) {
        end(template, TEMPLATE_LOST);
        let_go(template);
        refuse_fork_requests(template);
        unref(template);
        return;
    }
    CHECK(reaper_watch(template->reaper, process->pid, on_exit_of_process, template));
    if (template->state != TEMPLATE_OPEN) {
        kill(-process->pid, SIGKILL);
        return;
    }
    CHECK(uv_poll_init(process->output.pipe.loop, &template->poll, process->socket_fd) == 0);
    template->poll.data = template;
    uv_poll_start(&template->poll, UV_READABLE, on_readable);
    ask_next(template);
}

struct template *template_start(uv_loop_t *loop, struct reaper *reaper,
                                const struct template_options *options) {
    struct template *template = mem_zeroed(sizeof *template);
    template->reaper = reaper;
    template->refs = 1;
    list_init(&template->fork_requests);
    write_greeting(&template->greeting, options->load);
    python_command(&template->argv, options->python, PYTHON_CALL_MAIN("flambeau.worker.template"),
                   options->label);
    template->directory = mem_strdup(options->directory);
    if (process_open(&template->process, loop, options->label, SOCK_SEQPACKET) != 0) {
        let_go(template);
        unref(template);
        return NULL;
    }
    template->refs++;
    process_spawn(
        &template->process, loop,
        &(struct process_command){&template->argv, template->directory, options->environment},
        on_spawned);
    return template;
}

void template_close(struct template *template) {
    if (template == NULL)
        return;
    end(template, TEMPLATE_LOST);
    unref(template);
}

enum template_state template_state(const struct template *template) {
    return template->state;
}

void template_fork(struct template *template, struct fork_request *fork_request) {
    CHECK(template->state == TEMPLATE_OPEN);
    list_append(&template->fork_requests, &fork_request->link);
    ask_next(template);
}

void template_cancel(struct template *template, struct fork_request *fork_request) {
    list_remove(&fork_request->link);
    if (template->asked != fork_request)
        return;
    template->asked = NULL;
    /* The template may be stuck in an import, which must not delay the other fork requests. */
    end(template, TEMPLATE_LOST);
}
