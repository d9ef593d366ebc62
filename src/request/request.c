#include "request/request.h"

struct request *request_new(struct budget *budget, request_reply_fn *on_reply, void *client) {
    struct request *request = mem_resize(NULL, sizeof *request);
    *request =
        (struct request){.on_reply = on_reply, .client = client, .budget = budget, .refs = 1};
    random_uuid(request->uuid);
    return request;
}

struct request *request_ref(struct request *request) {
    request->refs++;
    return request;
}

void request_unref(struct request *request) {
    if (--request->refs > 0)
        return;
    if (request->on_free != NULL)
        request->on_free(request->lender);
    request->budget->used_bytes -= request->charged_bytes;
    buf_free(&request->headers);
    buf_free(&request->body);
    arena_free(&request->arena);
    free(request);
}

void request_charge(struct request *request, uint64_t bytes) {
    request->charged_bytes += bytes;
    budget_charge(request->budget, bytes);
}

void request_drop_body(struct request *request) {
    request->charged_bytes -= request->body.capacity;
    request->budget->used_bytes -= request->body.capacity;
    buf_free(&request->body);
}

void request_add_param(struct request *request, struct request_param param) {
    if (request->param_count == request->param_capacity) {
        request->param_capacity = request->param_capacity * 2 + 2;
        struct request_param *params =
            arena_alloc(&request->arena, request->param_capacity * sizeof param);
        for (size_t i = 0; i < request->param_count; i++)
            params[i] = request->params[i];
        request->params = params;
    }
    request->params[request->param_count++] = param;
}

void request_abandon(struct request *request) {
    request->on_reply = NULL;
    request->client = NULL;
    if (request->on_abandon != NULL)
        request->on_abandon(request);
}

void request_reply(struct request *request, const struct reply *reply) {
    CHECK(!request->answered);
    request->answered = !reply->more;
    if (request->answered)
        request->on_abandon = request->on_drained = NULL;
    if (request->on_reply != NULL)
        (request->adapter != NULL ? request->adapter : request->on_reply)(request, reply);
    if (reply->more)
        request->streaming = true;
    else
        request_unref(request);
}

static void reply_json(struct request *request, json_t *value, struct reply reply) {
    struct buf body = {0};
    jsonx_dump(&body, value, JSON_INDENT(2));
    buf_add_char(&body, '\n');
    json_decref(value);
    reply.content_type = STR("application/json");
    reply.body = buf_str(&body);
    request_reply(request, &reply);
    buf_free(&body);
}

void request_reply_json_with(struct request *request, int status, json_t *value,
                             struct str headers) {
    reply_json(request, value, (struct reply){.status = status, .headers = headers});
}

void request_reply_json(struct request *request, int status, json_t *value) {
    request_reply_json_with(request, status, value, STR_NONE);
}

void request_reply_status(struct request *request, int status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = mem_vformat(format, args);
    va_end(args);
    json_t *body = json_object();
    jsonx_set_text(body, "status", text);
    free(text);
    request_reply_json(request, status, body);
}

void request_fail(struct request *request, const struct error *error) {
    request_fail_with(request, &(struct failure){.code = error->code,
                                                 .status = error_status(error->code),
                                                 .message = str_of(error->message),
                                                 .detail = str_of(error->detail)});
}

void request_fail_with(struct request *request, const struct failure *failure) {
    json_t *body = json_object();
    jsonx_set_int(body, "code", failure->status);
    jsonx_set_text(body, "type", error_type(failure->code));
    json_object_set_new(body, "message", jsonx_string(failure->message));
    if (failure->detail.len > 0)
        json_object_set_new(body, "detail", jsonx_string(failure->detail));
    if (request->names_error) {
        struct buf text = {0};
        failure_describe(failure, &text);
        json_object_set_new(body, "error", jsonx_string(buf_str(&text)));
        buf_free(&text);
    }
    request->failed = true;
    bool passing = failure->code == ERROR_UNAVAILABLE;
    reply_json(request, body,
               (struct reply){.status = failure->status,
                              .headers = passing ? STR("Retry-After\0001\0") : STR_NONE,
                              .failure = failure});
}

void failure_describe(const struct failure *failure, struct buf *out) {
    buf_add(out, failure->message);
    if (failure->detail.len > 0)
        buf_format(out, " (%.*s)", STR_ARG(failure->detail));
}
