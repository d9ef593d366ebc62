/* inspect: goes through a start-up with the server's own code, for `flambeau check`. It opens no
 * port, starts no worker and leaves the store as it was.
 *
 * It prints one JSON object a line, which flambeau.commands.check.inspection reads. After printing
 * a model, it keeps that model's files until its standard input gives a line or ends. */
#pragma once

#include "config/config.h"

/* If `workflow` is not NULL, it names the one archive to check, in the workflow store. */
void inspect_run(const struct config_sources *sources, const char *workflow);
