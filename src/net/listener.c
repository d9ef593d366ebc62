#include "base/log.h"
#include "net/internal.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG 65535 /* The kernel lowers it to its own limit. */

static bool fail(const struct listener *listener, const char *reason, struct error *error) {
    return error_set(error, ERROR_INTERNAL, "Cannot listen on %s: %s",
                     listener->options.address->text, reason);
}

static bool check_status(const struct listener *listener, int status, struct error *error) {
    if (status == UV_EADDRINUSE)
        return fail(listener, "address already in use. Stop what listens there, or choose another.",
                    error);
    return status == 0 || fail(listener, uv_strerror(status), error);
}

/* Removes the socket file at `path`, but only if no process listens on it any more. */
static void remove_stale_socket(const char *path) {
    struct stat status;
    struct sockaddr_un target = {.sun_family = AF_UNIX};
    (void)snprintf(target.sun_path, sizeof target.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode) &&
        connect(fd, (struct sockaddr *)&target, sizeof target) != 0 && errno == ECONNREFUSED)
        unlink(path);
    close(fd);
}

static bool bind_tcp(struct listener *listener, struct error *error) {
    char port[8];
    (void)snprintf(port, sizeof port, "%d", listener->options.address->port);
    struct addrinfo *found = NULL;
    int status = getaddrinfo(listener->options.address->host, port,
                             &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0 || found == NULL)
        return fail(listener, gai_strerror(status), error);
    /* As in Java, prefer IPv4 if the name has both IPv4 and IPv6 addresses. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *other = found; other != NULL; other = other->ai_next) {
        if (other->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = other;
    }
    status = uv_tcp_bind(&listener->socket.tcp, chosen->ai_addr, 0);
    freeaddrinfo(found);
    /* libuv delays an "address in use" error until the next call on the socket, so make one now. */
    struct sockaddr_storage bound;
    int size = sizeof bound;
    if (status == 0)
        status = uv_tcp_getsockname(&listener->socket.tcp, (struct sockaddr *)&bound, &size);
    return check_status(listener, status, error);
}

bool listener_bind(struct listener *listener, struct error *error) {
    const char *path = listener->options.address->path;
    bool local = path[0] != '\0';
    CHECK((local ? uv_pipe_init(listener->net->loop, &listener->socket.pipe, 0)
                 : uv_tcp_init(listener->net->loop, &listener->socket.tcp)) == 0);
    listener->socket.handle.data = listener;
    if (!local)
        return bind_tcp(listener, error);
    remove_stale_socket(path);
    return check_status(listener, uv_pipe_bind(&listener->socket.pipe, path), error);
}

static void on_connection(uv_stream_t *stream, int status) {
    struct listener *listener = stream->data;
    if (status == 0)
        conn_accept(listener);
    /* If the server ran out of descriptors, libuv has already closed the waiting connections. */
    else
        log_warn("Cannot accept on %s: %s", listener->options.address->text, uv_strerror(status));
}

bool listener_start(struct listener *listener, struct error *error) {
    return check_status(listener, uv_listen(&listener->socket.stream, BACKLOG, on_connection),
                        error);
}

void listener_close(struct listener *listener) {
    if (!listener->closed)
        uv_close(&listener->socket.handle, NULL); /* This also removes a Unix socket's file. */
    listener->closed = true;
}
