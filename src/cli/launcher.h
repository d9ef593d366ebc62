/* launcher: starts and stops the server for `flambeau` and `torchserve`. Both functions return an
 * exit status. */
#pragma once

#include "cli/cli.h"

int launcher_start(const struct cli *cli);
int launcher_stop(void);
/* Blocks SIGTERM and SIGINT until launcher_start. Unlike a handler, a blocked signal survives
 * exec. */
void launcher_hold_signals(void);
