/* hub: gathers a Hugging Face model's files, through Python. It blocks, so use it in a task. */
#pragma once

#include "config/config.h"

#include <stdatomic.h>

#define HUB_HANDLER "flambeau.hub.handler"
#define TRANSLATION_HANDLER "flambeau.translation.handler"

bool hub_is_url(const char *url);
/* Links into `folder` what `*handler` needs of `source`: an hf:// URL, which is downloaded with
 * its progress in the log, or a saved model's absolute path. Fails for what it cannot serve. */
bool hub_gather(const struct config *config, const char *source, const char *folder,
                const char **handler, const atomic_bool *cancelled, struct error *error);
