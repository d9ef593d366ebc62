#include "api/query.h"

#include "base/units.h"
#include "base/url.h"
#include "request/headers.h"

#define PAIRS_MAX 1024 /* As in TorchServe, further pairs are dropped. */
#define JSON_BYTES_MAX (64 * 1024)
#define PAGE_ITEMS_MAX 100

/* Sets TorchServe's error for a bad % escape, which gives the position of the first one. */
static bool refuse_escape(const struct request *request, struct error *error) {
    struct str digits = request->query;
    do {
        str_cut(&digits, '%');
    } while (digits.len >= 2 && str_hex_digit(digits.ptr[0]) >= 0 &&
             str_hex_digit(digits.ptr[1]) >= 0);
    size_t index = request->path.len + request->query.len - digits.len;
    if (digits.len < 2)
        return error_set(error, ERROR_ILLEGAL_ARGUMENT,
                         "unterminated escape sequence at index %zu of: %.*s?%.*s", index,
                         STR_ARG(request->path), STR_ARG(request->query));
    return error_set(error, ERROR_ILLEGAL_ARGUMENT,
                     "invalid hex byte '%.2s' at index %zu of '%.*s?%.*s'", digits.ptr, index + 1,
                     STR_ARG(request->path), STR_ARG(request->query));
}

bool query_parse(struct query *query, struct request *request, struct error *error) {
    struct str rest = request->query;
    size_t most = min_u64(rest.len / 2 + 1, PAIRS_MAX);
    *query = (struct query){.pairs = arena_alloc(&request->arena, most * sizeof *query->pairs)};
    struct request_param pair = {0};
    while (query->count < most && url_next_pair(&rest, &pair.name, &pair.value)) {
        if (!url_decode(&request->arena, pair.name, URL_QUERY, &pair.name) ||
            !url_decode(&request->arena, pair.value, URL_QUERY, &pair.value))
            return refuse_escape(request, error);
        query->pairs[query->count++] = pair;
    }
    return true;
}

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

bool query_parse_registration(struct query *query, struct request *request, struct error *error) {
    struct str type = str_before(headers_get(buf_str(&request->headers), "content-type"), ';');
    *query = (struct query){0};
    if (!(str_is_nocase(str_trim(type), "application/json") ? parse_json(query, request, error)
                                                            : query_parse(query, request, error)))
        return false;
    for (size_t i = 0; i < query->count; i++) {
        if (str_has(query->pairs[i].value, '\0'))
            return error_set(error, ERROR_BAD_REQUEST, "A parameter holds a NUL character.");
    }
    return true;
}

struct str query_text(const struct query *query, const char *name) {
    for (size_t i = 0; i < query->count; i++) {
        if (str_is(query->pairs[i].name, name))
            return query->pairs[i].value;
    }
    return STR_NONE;
}

char *query_dup_text(const struct query *query, const char *name) {
    struct str text = query_text(query, name);
    return text.len > 0 ? str_dup(text) : NULL;
}

int64_t query_int(const struct query *query, const char *name, int64_t fallback) {
    int64_t value = 0;
    bool valid =
        str_to_int(query_text(query, name), &value) && value >= INT32_MIN && value <= INT32_MAX;
    return valid ? value : fallback;
}

bool query_bool(const struct query *query, const char *name, bool fallback) {
    struct str text = query_text(query, name);
    return text.ptr != NULL ? str_is_nocase(text, "true") : fallback;
}

struct query_page query_page(const struct query *query) {
    return query_page_of(query_int(query, "limit", -1), query_int(query, "next_page_token", 0));
}

struct query_page query_page_of(int64_t limit, int64_t first) {
    first = first < 0 ? 0 : first;
    return (struct query_page){
        first, first + (limit < 0 || limit > PAGE_ITEMS_MAX ? PAGE_ITEMS_MAX : limit)};
}
