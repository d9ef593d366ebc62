#include "api/key_file.h"

#include "base/folder_mark.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"

#include <unistd.h>

#define USUAL_NAME_MARK 0
/* Servers can have the same port number, if they use different hosts or Unix sockets. */
#define NAMES_PER_PORT 100

void key_file_open(struct key_file *file, const struct config *config) {
    *file = (struct key_file){.folder_fd = folder_mark_open(".")};
    if (fs_is_same_file(config->token_key_file, KEY_FILE_USUAL_NAME))
        folder_mark_set(file->folder_fd, FOLDER_MARK_KEY_FILE, USUAL_NAME_MARK);
}

/* Returns the port's name number `index`, counted from 1, or NULL if that name is taken. */
static char *claim_port_name(int folder_fd, const struct config *config, uint32_t index) {
    int port = (config->one_port ? config->inference_address : config->management_address).port;
    char *name = index == 1 ? mem_format("key_file.%d.json", port)
                            : mem_format("key_file.%d-%u.json", port, index);
    if (!fs_is_same_file(config->token_key_file, name) &&
        folder_mark_claim(folder_fd, FOLDER_MARK_KEY_FILE, (uint32_t)port * NAMES_PER_PORT + index))
        return name;
    free(name);
    return NULL;
}

/* `flambeau status` prefers the file that is named for the port, so one that a killed server left
 * would hide this server's keys. */
static void remove_stale_port_file(const struct config *config) {
    int folder_fd = folder_mark_open(".");
    if (folder_fd < 0)
        return;
    char *name = claim_port_name(folder_fd, config, 1);
    if (name != NULL)
        unlink(name);
    free(name);
    close(folder_fd);
}

bool key_file_choose(struct key_file *file, const struct config *config, struct error *error) {
    if (fs_is_same_file(config->token_key_file, KEY_FILE_USUAL_NAME))
        return error_set(error, ERROR_BAD_REQUEST,
                         "token_key_file cannot be " KEY_FILE_USUAL_NAME
                         ", where generated keys are written");
    if (folder_mark_claim(file->folder_fd, FOLDER_MARK_KEY_FILE, USUAL_NAME_MARK)) {
        file->name = mem_strdup(KEY_FILE_USUAL_NAME);
        remove_stale_port_file(config);
        return true;
    }
    for (uint32_t index = 1; file->name == NULL && index <= NAMES_PER_PORT; index++)
        file->name = claim_port_name(file->folder_fd, config, index);
    if (file->name == NULL)
        return error_set(error, ERROR_BAD_REQUEST,
                         "%d servers with this port number already keep their keys in this folder",
                         NAMES_PER_PORT);
    log_warn("Another server in this folder uses " KEY_FILE_USUAL_NAME ", so this one uses %s",
             file->name);
    return true;
}

void key_file_close(struct key_file *file, struct str contents) {
    /* A program that does not claim the name, such as TorchServe, may have replaced the file. */
    struct buf found = {0};
    if (file->name != NULL && fs_read(file->name, contents.len, &found, &(struct error){0}) &&
        str_equal(contents, buf_str(&found)))
        unlink(file->name);
    buf_free(&found);
    free(file->name);
    if (file->folder_fd >= 0)
        close(file->folder_fd);
}
