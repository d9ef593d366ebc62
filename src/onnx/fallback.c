#include "onnx/fallback.h"

#include "base/child.h"
#include "base/mem.h"
#include "base/python.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static _Noreturn void die(const char *reason) {
    fprintf(stderr, "The worker is exiting, since its Python process %s\n", reason);
    _exit(1);
}

static void spawn(struct fallback *fallback) {
    static char bootstrap[] = PYTHON_CALL_MAIN("flambeau.worker.main");
    const struct load *load = fallback->load;
    char *argv[] = {(char *)load->python, "-u", "-c", bootstrap, (char *)load->label, NULL};
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0)
        die(mem_format("has no socket: %s", strerror(errno)));
    /* The child gets this worker's output and lifeline, and a socket of its own. */
    int passed[] = {-1, STDOUT_FILENO, STDERR_FILENO, fds[1], FRAMES_SERVER_FD + 1};
    pid_t pid = 0;
    int failure = child_start(
        &(struct child_options){
            .argv = argv, .environment = environ, .fds = passed, .fd_count = COUNT_OF(passed)},
        &pid);
    if (failure != 0)
        die(mem_format("cannot start: %s", strerror(failure)));
    close(fds[1]);
    fallback->fd = fds[0];
}

/* Sends a frame, and returns the kind of the reply. Metrics go on to the server. */
static uint32_t exchange(struct fallback *fallback, uint32_t kind, size_t count,
                         struct str payload) {
    struct frame *frame = &fallback->frame;
    if (!frames_write(fallback->fd, kind, (uint32_t)count, payload))
        die("has ended");
    while (frames_read(fallback->fd, frame)) {
        struct str reply = buf_str(&frame->payload);
        if (frame->head.kind == WIRE_METRICS)
            frames_write(FRAMES_SERVER_FD, WIRE_METRICS, frame->head.count, reply);
        else if (frame->head.kind == WIRE_ON_CPU)
            buf_add(&fallback->gpu_problem, reply);
        else
            return frame->head.kind;
    }
    die("has ended");
}

bool fallback_start(struct fallback *fallback) {
    if (!fallback->started) {
        fallback->started = true;
        spawn(fallback);
        if (exchange(fallback, WIRE_LOAD, 0, fallback->load->frame) != WIRE_LOADED)
            buf_add(&fallback->load_failure, buf_str(&fallback->frame.payload));
    }
    return fallback->load_failure.len == 0;
}

/* False if the child failed the batch. */
static bool run(struct fallback *fallback, struct item **items, size_t count) {
    struct buf batch = {0};
    for (size_t i = 0; i < count; i++)
        buf_add(&batch, items[i]->encoded);
    uint32_t kind = exchange(fallback, WIRE_BATCH, count, buf_str(&batch));
    buf_free(&batch);
    if (kind == WIRE_BATCH_FAILED)
        return false;
    struct str results = buf_str(&fallback->frame.payload);
    if (kind != WIRE_RESULTS || results.len < sizeof(uint64_t))
        die("broke the protocol");
    results = str_skip(results, sizeof(uint64_t));
    for (size_t i = 0; i < count; i++) {
        struct str result = frames_next_result(&results);
        if (result.ptr == NULL)
            die("broke the protocol");
        buf_add(&items[i]->result, result);
    }
    return true;
}

/* Fails the item with the failure in `payload`. If `message` is present, the answer is a 503 with
 * that message instead. */
static void fail_with(struct item *item, const struct buf *payload, struct str message) {
    struct wire_failure failure;
    struct error error;
    if (!wire_parse_failure(buf_str(payload), &failure, &error))
        die("broke the protocol");
    if (message.ptr != NULL)
        item_fail(item, 503, message, failure.cause);
    else
        item_fail(item, failure.status, failure.message, failure.cause);
    json_decref(failure.owner);
}

bool fallback_answer(struct fallback *fallback, struct item *items, size_t count) {
    struct item **left = mem_zeroed(count * sizeof *left);
    size_t left_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (items[i].result.len == 0)
            left[left_count++] = &items[i];
    }
    bool answered = true;
    if (left_count > 0 && !fallback_start(fallback)) {
        for (size_t i = 0; i < left_count; i++)
            fail_with(left[i], &fallback->load_failure,
                      STR("Only an intact grey or RGB JPEG can be classified, because the Python "
                          "handler failed to load; see the model's log"));
    } else if (left_count > 0 && !run(fallback, left, left_count)) {
        /* If the whole batch failed, the server retries each request alone to find the bad one. The
         * server cannot do that for part of a batch, so those retries happen here. */
        answered = left_count < count;
        for (size_t i = 0; answered && i < left_count; i++) {
            if (left_count == 1 || !run(fallback, &left[i], 1))
                fail_with(left[i], &fallback->frame.payload, STR_NONE);
        }
    }
    free(left);
    return answered;
}

void fallback_free(struct fallback *fallback) {
    if (fallback->started)
        close(fallback->fd);
    buf_free(&fallback->load_failure);
    buf_free(&fallback->gpu_problem);
    buf_free(&fallback->frame.payload);
}
