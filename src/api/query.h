/* query: a request's query string, read by TorchServe's rules. */
#pragma once

#include "base/request.h"

struct query {
    struct request_param *pairs; /* Decoded, and kept in the request's arena. */
    size_t count;
};

bool query_parse(struct query *query, struct request *request, struct error *error);

/* In all three, the first occurrence counts. */
struct str query_text(const struct query *query, const char *name);
/* Whatever is not a 32-bit integer gives `fallback`. */
int64_t query_int(const struct query *query, const char *name, int64_t fallback);
/* Whatever is present and is not "true" gives false. */
bool query_bool(const struct query *query, const char *name, bool fallback);
