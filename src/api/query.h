/* query: a request's query string, read by TorchServe's rules. */
#pragma once

#include "request/request.h"

struct query {
    struct request_param *pairs; /* Decoded, and kept in the request's arena. */
    size_t count;
};

bool query_parse(struct query *query, struct request *request, struct error *error);
/* As query_parse, but a JSON body is read instead of the query. Refuses a value that holds a
 * NUL. */
bool query_parse_registration(struct query *query, struct request *request, struct error *error);

/* In all of these functions, the first occurrence of a repeated name counts. */
struct str query_text(const struct query *query, const char *name);
/* A copy for the caller to free. NULL if it is missing or empty. */
char *query_dup_text(const struct query *query, const char *name);
/* Whatever is not a 32-bit integer gives `fallback`. */
int64_t query_int(const struct query *query, const char *name, int64_t fallback);
/* Whatever is present and is not "true" gives false. */
bool query_bool(const struct query *query, const char *name, bool fallback);

/* The range of a list that `limit` and `next_page_token` ask for. */
struct query_page {
    int64_t first;
    int64_t end;
};

struct query_page query_page(const struct query *query);
/* A limit below 0 means the largest page. */
struct query_page query_page_of(int64_t limit, int64_t first);
