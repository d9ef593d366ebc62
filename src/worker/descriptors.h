/* descriptors: passes open files to another process through a Unix socket. */
#pragma once

#include "base/str.h"

#define DESCRIPTORS_MAX 4

/* Sends `bytes`, which must not be empty, with `count` descriptors. It never waits. */
bool descriptors_send(int socket_fd, struct str bytes, const int *fds, size_t count);
