#include "manager/workflow_nodes.h"

struct registration workflow_nodes_registration(const struct workflow *workflow, uint32_t index,
                                                const struct model_options *options) {
    const struct workflow_node *node = &workflow->spec.nodes[index];
    struct registration registration = registration_empty();
    registration.name = mem_strdup(workflow->model_names.items[index]);
    registration.url = mem_strdup(node->url);
    if (node->url == NULL)
        registration.handler = mem_format(
            "%s:%s", str_after_last(str_of(workflow->manifest.handler), '/').ptr, node->name);
    registration.options = *options;
    registration.options.min_workers = node->options.max_workers;
    registration.options.batch_size = node->options.batch_size;
    registration.options.batch_delay_ms =
        node->options.batch_delay_ms > 0 ? node->options.batch_delay_ms : 0;
    return registration;
}

/* A function runs in the folder of the workflow's handler file. The workflow still owns that
 * folder, and deletes it. */
bool workflow_nodes_open_function(const struct workflow *workflow,
                                  const struct registration *registration, struct model_spec *spec,
                                  struct error *error) {
    const char *handler = workflow->manifest.handler;
    const char *slash = strrchr(handler, '/');
    spec->package.directory =
        mem_format("%s%s%.*s", workflow->package.directory, slash != NULL ? "/" : "",
                   slash != NULL ? (int)(slash - handler) : 0, handler);
    spec->package.origin = workflow->package.origin;
    spec->unlisted = true;
    return registration_resolve(registration, workflow->host->config, spec, error);
}
