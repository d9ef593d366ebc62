#include "workflow/workflow.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "base/yaml_doc.h"

#define MANIFEST_PATH "WAR-INF/MANIFEST.json"

static void on_model_gone(struct model_owner *owner) {
    workflow_unref(CONTAINER_OF(owner, struct workflow, owner));
}

struct workflow *workflow_new(const struct model_host *host, struct registry *registry) {
    struct workflow *workflow = mem_zeroed(sizeof *workflow);
    *workflow = (struct workflow){.host = host,
                                  .registry = registry,
                                  .provisional = true,
                                  .owner = {on_model_gone},
                                  .refs = 1};
    list_init(&workflow->link);
    return workflow;
}

static bool read_file(const struct workflow *workflow, const char *name, size_t limit_bytes,
                      struct buf *contents, struct error *error) {
    char *path = mem_format("%s/%s", workflow->package.directory, name);
    bool ok =
        fs_is_file(path)
            ? fs_read(path, limit_bytes, contents, error) ||
                  error_wrap(error, ERROR_BAD_REQUEST, "The workflow's %s cannot be read.", name)
            : error_set(error, ERROR_BAD_REQUEST, "The workflow archive has no %s.", name);
    free(path);
    return ok;
}

static bool name_nodes(struct workflow *workflow, struct error *error) {
    if (strlen(workflow->name) > WORKFLOW_NAME_BYTES_MAX || !text_is_utf8(str_of(workflow->name)) ||
        strchr(workflow->name, '/') != NULL)
        return error_set(error, ERROR_BAD_REQUEST,
                         "A workflow's name must be at most %d bytes of UTF-8, with no slash.",
                         WORKFLOW_NAME_BYTES_MAX);
    for (uint32_t i = 0; i < workflow->spec.node_count; i++) {
        const struct workflow_node *node = &workflow->spec.nodes[i];
        if (node->url == NULL && workflow->manifest.handler == NULL)
            return error_set(error, ERROR_BAD_REQUEST,
                             "The node %s is not listed under models, and the workflow has no "
                             "handler file to find it in.",
                             node->name);
        strlist_add(&workflow->model_names, "%s__%s", workflow->name, node->name);
    }
    return true;
}

bool workflow_open(struct workflow *workflow, const char *url, const char *name,
                   const atomic_bool *cancelled, struct error *error) {
    struct buf manifest = {0};
    struct buf spec = {0};
    struct strlist warnings = {0};
    bool ok =
        package_open_workflow(&workflow->package, workflow->host->config, url, cancelled, error) &&
        read_file(workflow, MANIFEST_PATH, MANIFEST_BYTES_MAX, &manifest, error) &&
        workflow_manifest_parse(&workflow->manifest, buf_str(&manifest), error) &&
        read_file(workflow, workflow->manifest.spec_file, YAML_DOC_BYTES_MAX, &spec, error) &&
        workflow_spec_parse(&workflow->spec, buf_str(&spec), &warnings, error);
    workflow->url = mem_strdup(url);
    workflow->name = mem_strdup(name != NULL ? name : workflow->manifest.name);
    for (size_t i = 0; i < warnings.count; i++)
        log_warn("Workflow %s: %s", workflow->name, warnings.items[i]);
    strlist_free(&warnings);
    buf_free(&spec);
    buf_free(&manifest);
    return ok && name_nodes(workflow, error);
}

struct workflow *workflow_ref(struct workflow *workflow) {
    workflow->refs++;
    return workflow;
}

static void delete_files(void *data) {
    struct workflow *workflow = data;
    package_remove(&workflow->package, true);
}

void workflow_free(struct workflow *workflow) {
    workflow_manifest_free(&workflow->manifest);
    workflow_spec_free(&workflow->spec);
    strlist_free(&workflow->model_names);
    free(workflow->name);
    free(workflow->url);
    free(workflow);
}

static void on_deleted(void *data) {
    struct workflow *workflow = data;
    workflow->on_gone(workflow->gone_data);
    workflow_free(workflow);
}

void workflow_unref(struct workflow *workflow) {
    if (--workflow->refs == 0)
        task_run(workflow->host->loop, delete_files, on_deleted, workflow);
}
