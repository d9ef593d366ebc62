#include "store/dependencies.h"

#include "base/command.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/python.h"
#include "base/units.h"

#define INSTALL_TIMEOUT_NS (3600 * NS_PER_S)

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
    bool venv = json_is_true(json_object_get(package->yaml, "useVenv"));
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
                                                    .logs_errors = true},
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
