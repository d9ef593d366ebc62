#include "config/address.h"

#include <arpa/inet.h>
#include <stdio.h>

static bool invalid(struct str text, struct error *error) {
    error_set(error, ERROR_BAD_REQUEST, "Invalid binding address: %.*s", STR_ARG(text));
    return error_detail(error, "write http://HOST:PORT, https://HOST:PORT or unix:/PATH");
}

static bool copy(char *field, size_t size, struct str text) {
    return text.len > 0 && (size_t)snprintf(field, size, "%.*s", STR_ARG(text)) < size;
}

bool address_parse(struct address *address, struct str text, int http_port, int https_port,
                   struct error *error) {
    *address = (struct address){.tls = str_starts_nocase(text, "https://")};
    if (!copy(address->text, sizeof address->text, text))
        return invalid(text, error);
    if (str_starts_nocase(text, "unix:"))
        return copy(address->path, sizeof address->path, str_skip(text, 5)) ||
               error_set(error, ERROR_BAD_REQUEST,
                         "Invalid binding address: %.*s: the path must have 1 to %zu bytes",
                         STR_ARG(text), sizeof address->path - 1);
    if (!address->tls && !str_starts_nocase(text, "http://"))
        return invalid(text, error);

    struct str port = str_skip(text, address->tls ? 8 : 7);
    struct str host;
    if (str_starts(port, "[")) {
        host = str_skip(str_cut(&port, ']'), 1);
        if (port.ptr == NULL || str_cut(&port, ':').len > 0)
            return invalid(text, error);
    } else {
        host = str_cut(&port, ':');
    }
    int64_t number = address->tls ? https_port : http_port;
    if (str_has(host, '/') || str_has(host, ' ') ||
        !copy(address->host, sizeof address->host, host) ||
        (port.ptr != NULL && !str_to_int(port, &number)))
        return invalid(text, error);
    if (number < 0 || number > UINT16_MAX)
        return error_set(error, ERROR_BAD_REQUEST, "Invalid port number: %.*s", STR_ARG(text));
    address->port = (int)number;
    return true;
}

bool address_same(const struct address *a, const struct address *b) {
    if (a->path[0] != '\0')
        return strcmp(a->path, b->path) == 0;
    return a->port != 0 && a->port == b->port && strcmp(a->host, b->host) == 0;
}

bool address_is_local(const struct address *address) {
    unsigned char bytes[4];
    if (inet_pton(AF_INET, address->host, bytes) == 1)
        return bytes[0] == 127;
    return address->path[0] != '\0' || strcmp(address->host, "::1") == 0 ||
           str_is_nocase(str_of(address->host), "localhost");
}
