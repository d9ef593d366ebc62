/* flambeau-onnx: a worker that runs ONNX models without Python. See docs/onnx.md. */
#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "onnx/classifier.h"
#include "onnx/fallback.h"
#include "onnx/library.h"
#include "onnx/tensors.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <uv.h>

#define TENSORS_HANDLER "flambeau.onnx"
#define METRIC_IDS_MAX 1024 /* Keeps the frame far below its limit. */

/* With neither `tensors` nor `classifier`, every request goes to `fallback`. */
struct program {
    struct load load;
    struct session *session;
    struct tensors *tensors;
    struct classifier *classifier;
    struct fallback fallback;
    struct buf out;
};

static bool fail_load(const struct error *error) {
    fprintf(stderr, "The model failed to load: %s\n", error->message);
    bool is_memory = error->code == ERROR_OUT_OF_MEMORY;
    json_t *failure = json_pack("{sissss}", "status", is_memory ? 507 : 500, "message",
                                is_memory ? "System out of memory" : "Model failed to load",
                                "cause", "ONNX Runtime");
    jsonx_set_text(failure, "detail", error->message);
    struct buf payload = {0};
    jsonx_dump(&payload, failure, JSON_COMPACT);
    frames_write(FRAMES_SERVER_FD, WIRE_LOAD_FAILED, 0, buf_str(&payload));
    buf_free(&payload);
    json_decref(failure);
    return false;
}

static bool report_loaded(const struct program *program, struct str description) {
    struct str problem = program->session != NULL ? str_of(session_gpu_problem(program->session))
                                                  : buf_str(&program->fallback.gpu_problem);
    return (problem.len == 0 || frames_write(FRAMES_SERVER_FD, WIRE_ON_CPU, 0, problem)) &&
           frames_write(FRAMES_SERVER_FD, WIRE_LOADED, 0, description);
}

/* Sends LOADED or LOAD_FAILED. */
static bool load_model(struct program *program) {
    const struct load *load = &program->load;
    struct error error;
    char *package = library_find_package(load, &error);
    if (package == NULL)
        return fail_load(&error);
    if (load->gpu >= 0)
        library_open_cuda(package);
    const struct OrtApi *api = library_open(package, &error);
    free(package);
    if (api != NULL)
        program->session = session_new(api, load, &error);

    if (strcmp(load->handler, TENSORS_HANDLER) == 0) {
        if (program->session == NULL)
            return fail_load(&error);
        program->tensors = tensors_new(program->session, load);
        tensors_describe(program->tensors, &program->out);
        return report_loaded(program, buf_str(&program->out));
    }
    if (program->session != NULL)
        program->classifier = classifier_new(program->session, load, &error);
    if (program->classifier == NULL) {
        printf("The Python handler takes every request: %s\n", error.message);
        session_free(program->session);
        program->session = NULL;
        if (!fallback_start(&program->fallback)) {
            frames_write(FRAMES_SERVER_FD, WIRE_LOAD_FAILED, 0,
                         buf_str(&program->fallback.load_failure));
            return false;
        }
    }
    return report_loaded(program, STR(""));
}

/* The metric that BaseHandler records for each batch. */
static void add_handler_time(struct program *program, const struct item *items, size_t count,
                             uint64_t elapsed_ns) {
    struct buf json = {0};
    buf_format(&json,
               "[{\"name\":\"HandlerTime\",\"unit\":\"Milliseconds\",\"type\":\"gauge\","
               "\"value\":%.2f,\"dimensions\":[[\"ModelName\",",
               (double)elapsed_ns / NS_PER_MS);
    text_add_json(&json, str_of(program->load.model_name));
    buf_add(&json, STR("],[\"Level\",\"Model\"]],\"request_id\":\""));
    for (size_t i = 0; i < min_u64(count, METRIC_IDS_MAX); i++)
        buf_format(&json, "%s%.*s", i > 0 ? "," : "", STR_ARG(items[i].request_id));
    buf_add(&json, STR("\"}]"));
    wire_add_head(&program->out, (struct wire_head){json.len, WIRE_METRICS, 0});
    buf_add(&program->out, buf_str(&json));
    buf_free(&json);
}

static void add_results(struct buf *out, const struct item *items, uint32_t count,
                        uint64_t elapsed_ns) {
    struct wire_head head = {sizeof elapsed_ns, WIRE_RESULTS, count};
    for (size_t i = 0; i < count; i++)
        head.size += items[i].result.len;
    wire_add_head(out, head);
    buf_add_bytes(out, &elapsed_ns, sizeof elapsed_ns);
    for (size_t i = 0; i < count; i++)
        buf_add(out, buf_str(&items[i].result));
}

static bool answer_batch(struct program *program, struct str payload, uint32_t count) {
    uint64_t started_ns = uv_hrtime();
    struct item *items = mem_zeroed(count * sizeof *items);
    for (size_t i = 0; i < count; i++)
        items[i] = frames_next_item(&payload);
    struct buf *out = &program->out;
    out->len = 0;
    if (program->tensors != NULL)
        tensors_answer(program->tensors, items, count);
    if (program->classifier != NULL && classifier_answer(program->classifier, items, count) > 0)
        add_handler_time(program, items, count, uv_hrtime() - started_ns);
    if (fallback_answer(&program->fallback, items, count)) {
        add_results(out, items, count, uv_hrtime() - started_ns);
    } else {
        wire_add_head(out, program->fallback.frame.head);
        buf_add(out, buf_str(&program->fallback.frame.payload));
    }
    for (size_t i = 0; i < count; i++)
        buf_free(&items[i].result);
    free(items);
    return fs_write_all(FRAMES_SERVER_FD, buf_str(out));
}

/* Returns when the server hangs up. CANCEL needs no action, since a batch is never interrupted. */
static void serve(struct program *program) {
    struct frame frame = {0};
    int share = program->load.threads;
    while (frames_read(FRAMES_SERVER_FD, &frame)) {
        if (frame.head.kind == WIRE_THREADS)
            share = (int)frame.head.count;
        if (frame.head.kind != WIRE_BATCH)
            continue;
        if (program->session != NULL)
            session_follow_share(program->session, share);
        if (!answer_batch(program, buf_str(&frame.payload), frame.head.count))
            break;
    }
    buf_free(&frame.payload);
}

int main(int argc, char **argv) {
    struct stat status;
    if (fstat(FRAMES_SERVER_FD, &status) != 0 || !S_ISSOCK(status.st_mode)) {
        fputs("The server starts this program itself. Try: flambeau serve model.onnx\n", stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct frame first = {0};
    bool ok = frames_read(FRAMES_SERVER_FD, &first);
    if (ok) {
        CHECK(first.head.kind == WIRE_LOAD);
        struct program program = {.fallback.load = &program.load};
        load_init(&program.load, buf_str(&first.payload), argc > 1 ? argv[1] : "");
        ok = load_model(&program);
        if (ok)
            serve(&program);
        fallback_free(&program.fallback);
        classifier_free(program.classifier);
        tensors_free(program.tensors);
        session_free(program.session);
        load_free(&program.load);
        buf_free(&program.out);
    }
    buf_free(&first.payload);
    return ok ? 0 : 1;
}
