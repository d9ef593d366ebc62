/* access_log: the line and the counter for each response. */
#pragma once

#include "net/http1_parser.h"
#include "net/internal.h"

enum {
    ACCESS_CLIENT_LEFT = 499 /* nginx's status for a request whose client did not wait. */
};

struct access {
    const char *peer;
    const struct http1_line *line;
    const struct request *request;
    int status;
    uint64_t duration_ms;
};

void access_log_record(struct net *net, const struct access *access);
