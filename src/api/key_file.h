/* key_file: the file that a server's generated keys go to. Servers that share a working folder each
 * get their own. Everything here blocks. */
#pragma once

#include "config/config.h"

#define KEY_FILE_USUAL_NAME "key_file.json"

struct key_file {
    char *name;    /* NULL until key_file_choose succeeds. */
    int folder_fd; /* Holds this server's claim to the name. */
};

/* If the operator's `token_key_file` has the usual name, keeps other servers from writing there. */
void key_file_open(struct key_file *file, const struct config *config);
/* Claims key_file.json, or key_file.PORT.json if a running server has that name. */
bool key_file_choose(struct key_file *file, const struct config *config, struct error *error);
/* Deletes the file if it still holds `contents`, and gives up the name. */
void key_file_close(struct key_file *file, struct str contents);
