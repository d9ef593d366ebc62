/* address: where a listener binds. */
#pragma once

#include "base/error.h"
#include "base/str.h"

struct address {
    char text[300];
    char host[256]; /* Empty for a Unix socket. */
    char path[108]; /* Empty for TCP. */
    int port;
    bool tls;
};

/* Takes http://host[:port], https://host[:port] and unix:/path. */
bool address_parse(struct address *address, struct str text, int http_port, int https_port,
                   struct error *error);
/* Whether both name one socket. */
bool address_same(const struct address *a, const struct address *b);
/* Whether only this machine can reach it. */
bool address_is_local(const struct address *address);
