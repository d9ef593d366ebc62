#include "store/dependencies.h"

#include "base/command.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/python.h"
#include "base/units.h"

#define INSTALL_TIMEOUT_NS (3600 * NS_PER_S)
#define MARKER_BYTES_MAX (256 * MIB)

static const char installer[] = PYTHON_CALL_MAIN("flambeau.dependencies.main");

/* Returns the installer's report, or NULL. */
static json_t *run_installer(struct command command, const json_t *task, struct error *error) {
    struct buf input = {0};
    struct buf output = {0};
    jsonx_dump(&input, task, JSON_COMPACT);
    command.input = buf_str(&input);
    bool exited_well = command_run(&command, &output, error);
    json_t *report = json_loadb(buf_str(&output).ptr, output.len, 0, NULL);
    if (report == NULL && exited_well)
        error_set(error, ERROR_INTERNAL, "the installer gave no report");
    buf_free(&input);
    buf_free(&output);
    return report;
}

bool dependencies_install(struct package *package, const struct config *config,
                          char *const *environment, const char *name, const atomic_bool *cancelled,
                          struct error *error) {
    const char *requirements =
        config->install_py_dep_per_model ? package->manifest.requirements_file : NULL;
    bool venv = false;
    jsonx_to_bool(json_object_get(package->yaml, "useVenv"), &venv);
    if (requirements == NULL && !venv)
        return true;
    log_info("Preparing the dependencies of model %s", name);
    json_t *task = json_pack("{so ss? sb sb}", "model_dir",
                             jsonx_string(str_of(package->directory)), "requirements", requirements,
                             "use_venv", venv, "upgrade", !package->keeps_versions);
    char *argv[] = {config->python, "-c", (char *)installer, NULL};
    json_t *report = run_installer((struct command){.argv = argv,
                                                    .environment = environment,
                                                    .timeout_ns = INSTALL_TIMEOUT_NS,
                                                    .cancelled = cancelled,
                                                    .errors_are_progress = true},
                                   task, error);
    struct str failed = jsonx_str(json_object_get(report, "failed"));
    bool ok = report != NULL && failed.ptr == NULL;
    package->python = jsonx_dup_text(json_object_get(report, "python"));
    package->python_path = jsonx_dup_text(json_object_get(report, "python_path"));
    if (failed.ptr != NULL) {
        /* Keep the end of the text, because pip gives its reason last. */
        struct str detail = jsonx_str(json_object_get(report, "detail"));
        detail = str_skip(detail, detail.len - min_u64(detail.len, sizeof error->message - 1));
        error_set(error, ERROR_INTERNAL, "%.*s", STR_ARG(detail));
    }
    if (!ok)
        error_wrap(error, ERROR_DEPENDENCIES, "%s failed for model %s",
                   requirements == NULL || (failed.ptr != NULL && str_is(failed, "venv"))
                       ? "Virtual environment creation"
                       : "Custom pip package installation",
                   name);
    json_decref(report);
    json_decref(task);
    return ok;
}

/* Reads the marker that python/flambeau/dependencies/cache.py writes after an install. */
static bool is_complete(const char *folder) {
    char *marker = mem_format("%s/.complete", folder);
    struct buf names = {0};
    bool complete = fs_read(marker, MARKER_BYTES_MAX, &names, &(struct error){0});
    const char *text = buf_cstr(&names);
    for (size_t offset = 0; complete && offset < names.len; offset += strlen(text + offset) + 1)
        complete = fs_exists_in(folder, text + offset);
    buf_free(&names);
    free(marker);
    return complete;
}

static const char *installed_path(const struct package *package) {
    return package->python != NULL ? package->python : package->python_path;
}

bool dependencies_restore(const struct package *package, const struct config *config,
                          char *const *environment, const char *name, const atomic_bool *cancelled,
                          struct error *error) {
    const char *path = installed_path(package);
    if (path == NULL)
        return true;
    size_t suffix_len = package->python != NULL ? strlen("/bin/python") : 0;
    char *folder = str_dup((struct str){path, strlen(path) - suffix_len});
    bool ok = is_complete(folder);
    if (!ok) {
        log_warn("Files in %s have been deleted, so they are being installed again", folder);
        struct package again = *package;
        again.python = again.python_path = NULL;
        ok =
            dependencies_install(&again, config, environment, name, cancelled, error) &&
            (str_is(str_of(installed_path(&again)), path) ||
             error_set(error, ERROR_DEPENDENCIES, "they can no longer be installed in %s", folder));
        free(again.python);
        free(again.python_path);
    }
    free(folder);
    return ok;
}
