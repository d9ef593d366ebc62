#include "api/query.h"
#include "api/routes.h"
#include "base/text.h"
#include "request/headers.h"
#include "request/tensor.h"

/* Whatever its content type, the body is no form. */
static void take_body_whole(struct request *request, struct str content_type) {
    request->param_count = 0;
    request->form_fault = STR_NONE;
    request_add_param(request,
                      (struct request_param){STR("body"), content_type, buf_str(&request->body)});
}

bool inference_submit(struct call *call, enum sched_lane lane, struct error *error) {
    struct request *request = call->request;
    struct model *model =
        registry_find(&call->api->manager->registry, call->model, call->version, error);
    if (model == NULL)
        return false;
    if (request->method == METHOD_OPTIONS)
        return openapi_prediction(call, error);
    if (model->spec.package.takes_raw_body && request->body.len > 0)
        take_body_whole(request, STR("application/octet-stream"));
    if (request->form_fault.ptr != NULL)
        return error_set(error, ERROR_BAD_REQUEST, "Malformed form: %.*s.",
                         STR_ARG(request->form_fault));
    /* Small requests are let in without asking, and their answers may be large. */
    if (request->budget->used_bytes - request->charged_bytes > request->budget->limit_bytes)
        return budget_refuse(request->budget, error);
    request->version_named = call->version.ptr != NULL;
    model_submit(model, request, lane);
    return true;
}

static bool submit_flagged(struct call *call, bool explain, struct error *error) {
    headers_add(&call->request->headers, STR("explain"), explain ? STR("True") : STR("False"));
    return inference_submit(call, explain ? SCHED_LANE_EXPLAIN : SCHED_LANE_PREDICT, error);
}

static bool submit_with_path(struct call *call, bool explain, struct error *error) {
    struct buf *headers = &call->request->headers;
    buf_add(headers, STR("url_path\0"));
    text_add_utf8(headers, call->rest);
    buf_add_char(headers, '\0');
    return submit_flagged(call, explain, error);
}

bool inference_predict(struct call *call, struct error *error) {
    return submit_with_path(call, false, error);
}

bool inference_explain(struct call *call, struct error *error) {
    return submit_with_path(call, true, error);
}

static bool submit_for_kserve(struct call *call, bool explain, struct error *error) {
    struct request *request = call->request;
    call->model = str_before(call->model, ':');
    /* KServe's examples send JSON with a bare `curl -d`, which calls it a form. */
    if (call->api->config->platform == PLATFORM_KSERVE &&
        headers_get(buf_str(&request->headers), TENSOR_JSON_LENGTH_HEADER).ptr == NULL &&
        str_starts_nocase(headers_get(buf_str(&request->headers), "content-type"),
                          "application/x-www-form-urlencoded"))
        take_body_whole(request, STR("application/json"));
    return submit_flagged(call, explain, error);
}

bool inference_kserve_predict(struct call *call, struct error *error) {
    return submit_for_kserve(call, false, error);
}

bool inference_infer(struct call *call, struct error *error) {
    struct request *request = call->request;
    if (headers_get(buf_str(&request->headers), TENSOR_JSON_LENGTH_HEADER).ptr != NULL)
        take_body_whole(request, STR(TENSOR_CONTENT_TYPE));
    return inference_kserve_predict(call, error);
}

bool inference_kserve_explain(struct call *call, struct error *error) {
    return submit_for_kserve(call, true, error);
}

/* The query's pairs go before the body's, so that the body's win. */
static bool submit_with_query(struct call *call, const struct query *query, struct error *error) {
    struct request *request = call->request;
    const struct request_param *body_params = request->params;
    size_t body_count = request->param_count;
    request->param_count = request->param_capacity = 0;
    for (size_t i = 0; i < query->count; i++)
        request_add_param(request, query->pairs[i]);
    for (size_t i = 0; i < body_count; i++)
        request_add_param(request, body_params[i]);
    return inference_submit(call, SCHED_LANE_PREDICT, error);
}

bool inference_invoke(struct call *call, struct error *error) {
    struct query query;
    return query_parse(&query, call->request, error) && submit_with_query(call, &query, error);
}

static struct str sole_startup_model(const struct registry *registry) {
    struct str name = STR_NONE;
    for (size_t i = 0; i < registry->count; i++) {
        const struct model_spec *spec = &registry->models[i]->spec;
        if (!spec->loaded_at_startup)
            continue;
        if (name.ptr != NULL && !str_is(name, spec->name))
            return STR_NONE;
        name = str_of(spec->name);
    }
    return name;
}

bool inference_invocations(struct call *call, struct error *error) {
    struct query query;
    if (!query_parse(&query, call->request, error))
        return false;
    struct str named = query_text(&query, "model_name");
    struct str sole = sole_startup_model(&call->api->manager->registry);
    call->model = named.len == 0 && sole.ptr != NULL ? sole : named;
    if (call->model.ptr == NULL)
        call->model = query_text(&(struct query){call->request->params, call->request->param_count},
                                 "model_name");
    if (call->model.ptr == NULL)
        return error_set(error, ERROR_BAD_REQUEST, "Parameter model_name is required.");
    return submit_with_query(call, &query, error);
}
