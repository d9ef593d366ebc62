#include "cli/preflight.h"

#include "base/fs.h"

/* The message is TorchServe's, because scripts look for it. */
static bool check_path(bool found, const char *what, const char *path, struct error *error) {
    return path == NULL || found ||
           error_set(error, ERROR_BAD_REQUEST, "%s not found: %s", what, path);
}

bool preflight_files(const struct config_sources *sources, struct error *error) {
    const char *file = config_named_file(sources);
    const char *log4j = sources->log4j_file;
    const char *cpp = json_string_value(json_object_get(sources->flags, "cpp_log_config"));
    bool serve = sources->mode == CONFIG_SERVE;
    return check_path(fs_exists(file), serve ? "--config file" : "--ts-config file", file, error) &&
           check_path(fs_is_file(log4j), "--log-config file", log4j, error) &&
           check_path(fs_is_file(cpp), "--cpp-log-config file", cpp, error);
}

bool preflight_folders(const struct config *config, struct error *error) {
    if (!fs_is_dir(config->temp_directory))
        return error_set(error, ERROR_BAD_REQUEST,
                         "Invalid temp directory: %s, please check TEMP environment variable.",
                         config->temp_directory);
    return check_path(fs_is_dir(config->model_store), "--model-store directory",
                      config->model_store, error) &&
           check_path(fs_is_dir(config->workflow_store), "--workflow-store directory",
                      config->workflow_store, error);
}
