#include "api/query.h"

#include "base/units.h"
#include "base/url.h"

#define PAIRS_MAX 1024 /* As in TorchServe, later ones are dropped. */

/* In TorchServe's words, which point at the first bad escape. */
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

struct str query_text(const struct query *query, const char *name) {
    for (size_t i = 0; i < query->count; i++) {
        if (str_is(query->pairs[i].name, name))
            return query->pairs[i].value;
    }
    return STR_NONE;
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
