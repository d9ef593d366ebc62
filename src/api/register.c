/* POST /models, whose parameters come from the query or from a JSON body. */
#include "api/query.h"
#include "api/routes.h"
#include "base/headers.h"

#define JSON_BYTES_MAX (64 * 1024)

static const char *const integer_names[] = {"batch_size", "max_batch_delay", "response_timeout",
                                            "startup_timeout", "initial_workers"};

static bool add_json_member(struct request *request, struct query *query, const char *name,
                            const json_t *value, struct error *error) {
    char *text = jsonx_dup_text(value);
    for (size_t i = 0; i < COUNT_OF(integer_names); i++) {
        int64_t number = 0;
        if (strcmp(name, integer_names[i]) != 0 || json_is_null(value))
            continue;
        free(text);
        if (!jsonx_to_int(value, &number) || number < INT32_MIN || number > INT32_MAX)
            return error_set(error, ERROR_BAD_REQUEST, "Parameter %s must be an integer.", name);
        text = mem_format("%" PRId64, number);
    }
    if (text != NULL)
        query->pairs[query->count++] =
            (struct request_param){.name = arena_copy(&request->arena, str_of(name)),
                                   .value = arena_copy(&request->arena, str_of(text))};
    free(text);
    return true;
}

/* Reads the body as if it had been the query. */
static bool parse_json(struct query *query, struct request *request, struct error *error) {
    if (request->body.len > JSON_BYTES_MAX)
        return error_set(error, ERROR_TOO_LARGE, "A registration is limited to %d bytes of JSON.",
                         JSON_BYTES_MAX);
    json_t *root = jsonx_parse_lenient(buf_str(&request->body), error);
    if (root != NULL && !json_is_object(root))
        error_set(error, ERROR_BAD_REQUEST, "it is not an object");
    bool ok = json_is_object(root) || error_wrap(error, ERROR_BAD_REQUEST, "Invalid JSON body.");
    *query = (struct query){
        .pairs = arena_alloc(&request->arena, json_object_size(root) * sizeof *query->pairs)};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (root, name, value)
        ok = ok && add_json_member(request, query, name, value, error);
    json_decref(root);
    return ok;
}

static char *given_text(const struct query *query, const char *name) {
    struct str text = query_text(query, name);
    return text.len > 0 ? str_dup(text) : NULL;
}

/* TorchServe's clients send `unset` to mean that they have no wish. */
static int64_t given_int(const struct query *query, const char *name, int64_t unset) {
    int64_t value = query_int(query, name, unset);
    return value != unset ? value : OPTION_UNSET;
}

bool management_register(struct call *call, struct error *error) {
    struct request *request = call->request;
    struct str type = str_before(headers_get(buf_str(&request->headers), "content-type"), ';');
    struct query query = {0};
    if (!(str_is_nocase(str_trim(type), "application/json") ? parse_json(&query, request, error)
                                                            : query_parse(&query, request, error)))
        return false;
    for (size_t i = 0; i < query.count; i++) {
        if (str_has(query.pairs[i].value, '\0'))
            return error_set(error, ERROR_BAD_REQUEST, "A parameter holds a NUL character.");
    }
    struct order order = order_empty();
    order.url = str_dup(query_text(&query, "url"));
    order.name = given_text(&query, "model_name");
    order.handler = given_text(&query, "handler");
    order.runtime = str_dup(query_text(&query, "runtime"));
    order.signed_for_s3 = query_bool(&query, "s3_sse_kms", false);
    order.options.batch_size = given_int(&query, "batch_size", -1);
    order.options.batch_delay_ms = given_int(&query, "max_batch_delay", -100);
    order.options.response_timeout_s = given_int(&query, "response_timeout", -1);
    order.options.startup_timeout_s = given_int(&query, "startup_timeout", -1);
    int64_t workers = query_int(&query, "initial_workers", OPTION_UNSET);
    order.options.min_workers = workers < 0 && workers != OPTION_UNSET ? 0 : workers;
    manager_register(call->api->manager, &order, query_bool(&query, "synchronous", true),
                     management_caller(request));
    return true;
}
