/* The soak loads this into the server with LD_PRELOAD. Each client of the Unix socket
 * $HEAP_PROBE_SOCKET is told how many bytes the server has allocated and not freed.
 *
 * With $HEAP_PROBE_LEAK_BYTES, the server also loses that much for each connection that it accepts.
 * The blocks stay reachable, as the entries of a growing table do, so LeakSanitizer accepts them.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static int listener;
static size_t (*sanitizer_bytes)(void);
static size_t leak_bytes;
static void **volatile leaked;

static size_t live_bytes(void) {
    if (sanitizer_bytes != NULL)
        return sanitizer_bytes();
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static void *answer_clients(void *unused) {
    for (int client; (client = (int)syscall(SYS_accept4, listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
         close(client)) {
        size_t bytes = live_bytes();
        send(client, &bytes, sizeof bytes, MSG_NOSIGNAL);
    }
    return unused;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int accept4(int fd, __SOCKADDR_ARG address, socklen_t *restrict size, int flags) {
    int client = (int)syscall(SYS_accept4, fd, address.__sockaddr__, size, flags);
    void **block = client >= 0 && leak_bytes >= sizeof leaked ? malloc(leak_bytes) : NULL;
    if (block != NULL) {
        *block = leaked;
        leaked = block;
    }
    return client;
}

__attribute__((constructor)) static void start(void) {
    unsetenv("LD_PRELOAD"); /* The workers do without it. */
    const char *path = getenv("HEAP_PROBE_SOCKET");
    const char *leak = getenv("HEAP_PROBE_LEAK_BYTES");
    leak_bytes = leak != NULL ? strtoul(leak, NULL, 10) : 0;
    *(void **)&sanitizer_bytes = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes");

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path != NULL ? path : "");
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 1) != 0)
        abort();
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* Signals are for the server's own threads. */
    pthread_t thread;
    pthread_create(&thread, NULL, answer_clients, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
