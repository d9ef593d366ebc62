#include "base/request.h"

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
        request->on_reply(request, reply);
    if (reply->more)
        request->streaming = true;
    else
        request_unref(request);
}

void request_reply_json_with(struct request *request, int status, json_t *value,
                             struct str headers) {
    struct buf body = {0};
    jsonx_dump(&body, value, JSON_INDENT(2));
    buf_add_char(&body, '\n');
    json_decref(value);
    request_reply(request, &(struct reply){.status = status,
                                           .content_type = STR("application/json"),
                                           .headers = headers,
                                           .body = buf_str(&body)});
    buf_free(&body);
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

static json_t *error_body(int status, enum error_code code, struct str message, struct str detail) {
    json_t *body = json_object();
    jsonx_set_int(body, "code", status);
    jsonx_set_text(body, "type", error_type(code));
    json_object_set_new(body, "message", jsonx_string(message));
    if (detail.len > 0)
        json_object_set_new(body, "detail", jsonx_string(detail));
    return body;
}

void request_fail(struct request *request, const struct error *error) {
    int status = error_status(error->code);
    json_t *body = error_body(status, error->code, str_of(error->message), str_of(error->detail));
    request->failed = true;
    bool passing = error->code == ERROR_UNAVAILABLE;
    request_reply_json_with(request, status, body, passing ? STR("Retry-After\0001\0") : STR_NONE);
}

void request_fail_with(struct request *request, int status, struct str message, struct str detail) {
    request->failed = true;
    request_reply_json(request, status, error_body(status, ERROR_INTERNAL, message, detail));
}
