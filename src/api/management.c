#include "api/query.h"
#include "api/routes.h"
#include "request/headers.h"

static void on_outcome(void *data, const struct outcome *outcome) {
    if (outcome->error != NULL)
        request_fail(data, outcome->error);
    else
        request_reply_status(data, outcome->status, "%s", outcome->text);
}

struct caller management_caller(struct request *request) {
    return (struct caller){on_outcome, request};
}

void management_list_page(struct call *call, struct query_page page) {
    const struct registry *registry = &call->api->manager->registry;
    json_t *models = json_array();
    int64_t names = 0;
    for (size_t i = 0; i < registry->count; i++) {
        const struct model *model = registry->models[i];
        bool listed = model->is_default && !model->spec.unlisted;
        if (listed && names >= page.first && names < page.end)
            json_array_append_new(models,
                                  json_pack("{ss so}", "modelName", model->spec.name, "modelUrl",
                                            jsonx_string(str_of(model->spec.url))));
        names += listed;
    }
    json_t *token = page.end <= names ? json_sprintf("%" PRId64, page.end) : NULL;
    request_reply_json(call->request, 200,
                       json_pack("{so* so}", "nextPageToken", token, "models", models));
}

bool management_list(struct call *call, struct error *error) {
    struct query query;
    if (!query_parse(&query, call->request, error))
        return false;
    management_list_page(call, query_page(&query));
    return true;
}

/* Puts what a handler's describe_handle returns into the model's description. */
struct customizing {
    struct reply_filter filter;
    json_t *description;
};

static void add_handler_metadata(struct reply_filter *filter, const struct reply *reply) {
    json_t *description = CONTAINER_OF(filter, struct customizing, filter)->description;
    if (reply->more)
        return;
    if (reply->failure != NULL) {
        reply_filter_pass(filter, reply);
        return;
    }
    json_t *metadata = json_loadb(reply->body.ptr, reply->body.len, JSON_DECODE_ANY, NULL);
    if (reply->body.len > 0 && !json_is_null(metadata))
        json_object_set_new(description, "customizedMetadata",
                            json_is_object(metadata) ? json_incref(metadata) : json_object());
    json_decref(metadata);
    struct buf headers = {0};
    buf_add(&headers, reply->headers);
    headers_remove(&headers, "content-type");
    reply_filter_pass_json(filter, json_pack("[O]", description),
                           (struct reply){.status = reply->status, .headers = buf_str(&headers)});
    buf_free(&headers);
}

static void free_description(struct reply_filter *filter) {
    json_decref(CONTAINER_OF(filter, struct customizing, filter)->description);
}

static void ask_handler(struct model *model, struct request *request) {
    struct customizing *customizing = arena_alloc(&request->arena, sizeof *customizing);
    *customizing =
        (struct customizing){{add_handler_metadata, free_description}, model_describe(model)};
    request_add_filter(request, &customizing->filter);
    request->param_count = 0;
    request->describes = true;
    headers_add(&request->headers, STR("describe"), STR("True"));
    model_submit(model, request, SCHED_LANE_ALONE);
}

bool management_describe(struct call *call, struct error *error) {
    const struct registry *registry = &call->api->manager->registry;
    bool all = str_is(call->version, "all");
    struct query query;
    if (!query_parse(&query, call->request, error))
        return false;
    struct model *model =
        registry_find(registry, call->model, all ? STR_NONE : call->version, error);
    if (model == NULL)
        return false;
    if (!all && !model->spec.translates && query_bool(&query, "customized", false)) {
        ask_handler(model, call->request);
        return true;
    }
    if (!all && call->api->config->platform == PLATFORM_SAGEMAKER) { /* It reads one object. */
        request_reply_json(call->request, 200, model_describe(model));
        return true;
    }
    json_t *descriptions = json_array();
    size_t count = 0;
    size_t first = registry_versions(registry, call->model, &count);
    for (size_t i = first; i < first + count; i++) {
        if (all || registry->models[i] == model)
            json_array_append_new(descriptions, model_describe(registry->models[i]));
    }
    request_reply_json(call->request, 200, descriptions);
    return true;
}

bool management_scale(struct call *call, struct error *error) {
    struct query query;
    if (!query_parse(&query, call->request, error))
        return false;
    struct scaling scaling = {.min_workers = query_int(&query, "min_worker", 1),
                              .synchronous = query_bool(&query, "synchronous", false)};
    scaling.max_workers = query_int(&query, "max_worker", scaling.min_workers);
    struct str version =
        call->version.ptr != NULL ? call->version : query_text(&query, "model_version");
    manager_scale(call->api->manager, call->model, version, scaling,
                  management_caller(call->request));
    return true;
}

bool management_unregister(struct call *call, struct error *error) {
    (void)error;
    manager_unregister(call->api->manager, call->model, call->version,
                       management_caller(call->request));
    return true;
}

bool management_set_default(struct call *call, struct error *error) {
    (void)error;
    manager_set_default(call->api->manager, call->model, call->version,
                        management_caller(call->request));
    return true;
}

bool management_token(struct call *call, struct error *error) {
    struct query query;
    if (!query_parse(&query, call->request, error))
        return false;
    struct str type = query_text(&query, "type");
    if (!str_is(type, "inference") && !str_is(type, "management")) {
        api_refuse_key(call, KEY_API, error);
        return error_detail(error, "type must be inference or management");
    }
    keys_rotate(call->api->keys, str_is(type, "inference") ? KEY_INFERENCE : KEY_MANAGEMENT,
                call->request);
    return true;
}
