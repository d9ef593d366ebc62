/* launcher: starts and stops the server as its two commands promise. Each gives an exit status. */
#pragma once

#include "cli/cli.h"

int launcher_start(const struct cli *cli);
int launcher_stop(void);
/* Keeps SIGTERM and SIGINT waiting until launcher_start, even across exec, which drops handlers. */
void launcher_hold_signals(void);
