#include "onnx/tensors.h"

#include "base/mem.h"
#include "onnx/batcher.h"
#include "onnx/response.h"
#include "request/headers.h"

#include <stdio.h>

struct tensors {
    const struct load *load;
    const struct signature *signature;
    struct batcher batcher;
};

struct tensors *tensors_new(struct session *session, const struct load *load) {
    struct tensors *tensors = mem_zeroed(sizeof *tensors);
    *tensors = (struct tensors){load, session_signature(session), batcher_for(session)};
    return tensors;
}

void tensors_free(struct tensors *tensors) {
    free(tensors);
}

void tensors_describe(const struct tensors *tensors, struct buf *out) {
    response_describe(tensors->signature, out);
}

/* Parses a valid inference request into `job`. Any other item is answered at once. */
static void read_item(const struct tensors *tensors, struct item *item, struct job *job) {
    job->request.signature = tensors->signature;
    if (item->operation == OPERATION_DESCRIBE) {
        struct buf body = {0};
        tensors_describe(tensors, &body);
        item_answer(item, WIRE_FORMAT_JSON, STR_NONE, buf_str(&body),
                    tensors->load->body_bytes_max);
        buf_free(&body);
    } else if (item->operation == OPERATION_EXPLAIN) {
        item_fail(item, 400, STR("A model that is served as tensors has no explanations"),
                  STR_NONE);
    } else {
        struct item_param body = item_param(item, "body");
        if (body.value.len == 0)
            body = item_param(item, "data");
        struct str json_length = str_starts(body.content_type, TENSOR_CONTENT_TYPE)
                                     ? headers_get(item->headers, TENSOR_JSON_LENGTH_HEADER)
                                     : STR_NONE;
        struct error *error = &job->error;
        if (!infer_request_parse(&job->request, tensors->signature, body.value, json_length,
                                 error)) {
            error_set(error, error->code, "Invalid inference request: %s", error->message);
            item_fail(item, 400, str_of(error->message), STR_NONE);
        }
    }
    job->finished = item->result.len > 0;
}

static void fail_run(struct item *item, struct job *job) {
    struct error *error = &job->error;
    if (error->code != ERROR_BAD_REQUEST) {
        fprintf(stderr, "Prediction failed for request %.*s: %s\n", STR_ARG(item->request_id),
                error->message);
        bool is_memory = error->code == ERROR_OUT_OF_MEMORY;
        item_fail(item, is_memory ? 507 : 503,
                  is_memory ? STR("Out of resources") : STR("Prediction failed"),
                  STR("ONNX Runtime"));
        return;
    }
    const struct ports *ports = &job->request.signature->inputs;
    struct buf message = {0};
    buf_add(&message, STR("The model cannot run on"));
    for (size_t i = 0; i < ports->count; i++) {
        buf_format(&message, "%s input '%s' ", i > 0 ? "," : "", ports->items[i].name);
        shape_format(&message, &job->request.inputs[i].shape);
    }
    buf_format(&message, ": %s", error->message);
    item_fail(item, 400, buf_str(&message), STR_NONE);
    buf_free(&message);
}

static void respond(const struct load *load, struct item *item, struct job *job) {
    struct buf body = {0};
    struct buf headers = {0};
    size_t json_len = 0;
    if (!response_write(&job->request, job->outputs, load->model_name, item->request_id, &body,
                        &json_len, &job->error)) {
        item_fail(item, 400, str_of(job->error.message), STR_NONE);
    } else if (json_len == 0) {
        item_answer(item, WIRE_FORMAT_JSON, STR_NONE, buf_str(&body), load->body_bytes_max);
    } else {
        char length[24];
        snprintf(length, sizeof length, "%zu", json_len);
        headers_add(&headers, STR("content-type"), STR("application/octet-stream"));
        headers_add(&headers, STR("Inference-Header-Content-Length"), str_of(length));
        item_answer(item, WIRE_FORMAT_NONE, buf_str(&headers), buf_str(&body),
                    load->body_bytes_max);
    }
    buf_free(&headers);
    buf_free(&body);
}

void tensors_answer(struct tensors *tensors, struct item *items, size_t count) {
    struct job *jobs = mem_zeroed(count * sizeof *jobs);
    for (size_t i = 0; i < count; i++)
        read_item(tensors, &items[i], &jobs[i]);
    batcher_run(&tensors->batcher, jobs, count);
    for (size_t i = 0; i < count; i++) {
        if (jobs[i].outputs != NULL)
            respond(tensors->load, &items[i], &jobs[i]);
        else if (items[i].result.len == 0)
            fail_run(&items[i], &jobs[i]);
        values_free(jobs[i].outputs, tensors->signature->outputs.count);
        infer_request_free(&jobs[i].request);
    }
    free(jobs);
}
