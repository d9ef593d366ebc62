#include "server/summary.h"

#include "base/log.h"

#include <glob.h>

/* TorchServe's distributions own the same import names as we do, so the two mix their files. */
static void warn_of_original(const char *python) {
    size_t prefix_len = strlen(python) - str_after_last(str_of(python), '/').len;
    char *pattern =
        mem_format("%.*s../lib/python3*/*-packages/"
                   "{torchserve,torch_model_archiver,torch_workflow_archiver}-[0-9]*-info",
                   (int)prefix_len, python);
    glob_t found;
    if (prefix_len > 0 && glob(pattern, GLOB_BRACE, NULL, &found) == 0) {
        log_warn("TorchServe is installed beside Flambeau, and each overwrites the other's files. "
                 "Run `%s -m pip uninstall -y torchserve torch-model-archiver "
                 "torch-workflow-archiver`, and then install "
                 "Flambeau again with `pip install --force-reinstall --no-deps`.",
                 python);
        globfree(&found);
    }
    free(pattern);
}

static void log_restored(const struct config *config) {
    log_info("Restoring the models of the snapshot %s (--ncs starts afresh)", config->restored);
    struct buf names = {0};
    for (size_t i = 0; i < config->inherited.count; i++)
        buf_format(&names, "%s%s", i > 0 ? ", " : "", config->inherited.items[i]);
    if (names.len > 0)
        log_info("These settings come from the snapshot: %s", buf_cstr(&names));
    buf_free(&names);
}

void summary_log_settings(const struct config *config) {
    log_info("Flambeau " FLAMBEAU_VERSION ": %u cores, %u GPUs, workers on %s", config->cpu_count,
             config->gpu_count, config->python);
    if (config->restored != NULL)
        log_restored(config);
    if (config->file != NULL)
        log_info("Settings come from %s", config->file);
    for (size_t i = 0; i < config->warnings.count; i++)
        log_warn("%s", config->warnings.items[i]);
    const struct address *managing[] = {
        &config->management_address,
        config->grpc_management.open ? &config->grpc_management.address : NULL};
    bool exposed = config->disable_token_authorization && !config->ports_are_private;
    for (size_t i = 0; exposed && !config->one_port && i < COUNT_OF(managing); i++) {
        if (managing[i] != NULL && !address_is_local(managing[i]))
            log_warn("Anyone who can reach %s can manage the models: token authorization is off",
                     managing[i]->text);
    }
    if (exposed && config->one_port && !address_is_local(&config->inference_address))
        log_warn("Anyone who can reach %s can use the model, since no key is asked for. To serve "
                 "only this machine, pass --host 127.0.0.1.",
                 config->inference_address.text);
    warn_of_original(config->python);
}

void summary_log_listeners(const struct config *config, const struct net *net,
                           const struct registry *registry) {
    log_info("Inference API bind to: %s", config->inference_address.text);
    if (!config->one_port)
        log_info("Management API bind to: %s", config->management_address.text);
    if (config->enable_metrics_api)
        log_info("Metrics API bind to: %s", config->metrics_address.text);
    if (net_is_listening(net, &config->grpc_inference.address))
        log_info("gRPC inference API bind to: %s", config->grpc_inference.address.text);
    if (net_is_listening(net, &config->grpc_management.address))
        log_info("gRPC management API bind to: %s", config->grpc_management.address.text);
    if (config->has_kserve_ports)
        log_info("KServe's ports stay closed until every start-up model has a ready worker");
    if (!config->one_port && config->management_address.path[0] == '\0')
        log_info("The dashboard is at %s/ui/", config->management_address.text);
    if (registry_find_offering(registry, OPERATION_TRANSLATE) != NULL &&
        config->inference_address.path[0] == '\0')
        log_info("The translation page is at %s%s/", config->inference_address.text,
                 config->translation_base != NULL ? config->translation_base : "");
    for (size_t i = 0;
         config->mode == CONFIG_SERVE && !config->one_port && i < registry_count(registry); i++) {
        if (registry_at(registry, i)->is_default && config->inference_address.path[0] == '\0')
            log_info("Serving %s/predictions/%s", config->inference_address.text,
                     registry_at(registry, i)->spec->name);
    }
}
