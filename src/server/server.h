/* server: puts the parts together, and runs them from the first bind to the last close. */
#pragma once

#include "config/config.h"

/* Serves until SIGTERM or SIGINT, and returns the exit status. Calls `on_started` once it listens,
 * unless that is NULL, in which case it announces the start itself. */
int server_run(const struct config *config, void (*on_started)(void *data), void *data);

/* Scripts wait for this line. */
#define SERVER_STARTED_LINE "Model server started."
