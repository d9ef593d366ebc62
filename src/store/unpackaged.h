/* unpackaged: a model that nobody packaged: a handler's file or folder, or a Hugging Face model.
 *
 * It gets a scratch folder of links and a manifest, so that from there on it is like an unpacked
 * archive, and the user's folder is left as it was. Everything here blocks. */
#pragma once

#include "store/package.h"

/* Whether `path` is a Python file, or a folder with a model in it but no manifest. */
bool unpackaged_is_model(const struct config *config, const char *path);
/* Gives `package` its directory. `source` is such a path, or an hf:// URL. */
bool unpackaged_open(struct package *package, const struct config *config, const char *source,
                     const atomic_bool *cancelled, struct error *error);
