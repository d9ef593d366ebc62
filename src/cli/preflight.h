/* preflight: the files and folders that must exist for a server to start. */
#pragma once

#include "config/config.h"

/* Call this before the settings are read. */
bool preflight_files(const struct config_sources *sources, struct error *error);
/* Call this after the settings are read. */
bool preflight_folders(const struct config *config, struct error *error);
