/* java: the settings that configured TorchServe's Java runtime, which Flambeau does not have. */
#pragma once

#include "config/config.h"

/* Refuses plugins and JKS stores, and warns about what is ignored. Takes the log level from a Log4j
 * file unless `level_set`. `log4j_file` may be NULL. */
bool java_settings_check(struct config *config, const char *log4j_file, bool level_set,
                         struct error *error);
