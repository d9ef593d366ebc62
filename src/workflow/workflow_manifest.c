/* workflow_manifest: reads a workflow's WAR-INF/MANIFEST.json. */
#include "base/mem.h"
#include "store/manifest.h"
#include "store/unpack.h"
#include "workflow/workflow_spec.h"

static bool check_file_name(const char *key, const char *name, struct error *error) {
    return name == NULL || unpack_name_is_confined(name) ||
           error_set(error, ERROR_BAD_REQUEST, "The manifest's %s points outside the workflow: %s",
                     key, name);
}

static bool lacks(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return value == NULL || json_is_null(value);
}

static bool read_fields(struct workflow_manifest *manifest, const json_t *root,
                        struct error *error) {
    const json_t *workflow = json_object_get(root, "workflow");
    if (!json_is_object(workflow))
        return error_set(error, ERROR_INVALID_WORKFLOW, "Missing Workflow entry in manifest file.");
    manifest->name = manifest_text(workflow, "workflowName");
    manifest->spec_file = manifest_text(workflow, "specFile");
    manifest->handler = manifest_text(workflow, "handler");
    if (manifest->name == NULL)
        return error_set(error, ERROR_INVALID_WORKFLOW, "Workflow name is not defined.");
    if (lacks(root, "archiverVersion"))
        return error_set(error, ERROR_INVALID_WORKFLOW, "Workflow archive version is not defined.");
    if (lacks(root, "createdOn"))
        return error_set(error, ERROR_INVALID_WORKFLOW,
                         "Workflow archive createdOn is not defined.");
    if (manifest->spec_file == NULL)
        return error_set(error, ERROR_BAD_REQUEST, "The manifest names no specFile.");
    return check_file_name("specFile", manifest->spec_file, error) &&
           check_file_name("handler", manifest->handler, error);
}

bool workflow_manifest_parse(struct workflow_manifest *manifest, struct str contents,
                             struct error *error) {
    *manifest = (struct workflow_manifest){0};
    json_t *root = jsonx_parse_lenient(contents, error);
    if (root != NULL && !json_is_object(root))
        error_set(error, ERROR_INVALID_WORKFLOW, "it is not a JSON object");
    bool ok = json_is_object(root);
    if (!ok) {
        error_wrap(error, ERROR_INVALID_WORKFLOW, "Failed to parse signature.json.");
        error_detail(error, "WAR-INF/MANIFEST.json: %s", error->detail);
    }
    ok = ok && read_fields(manifest, root, error);
    json_decref(root);
    return ok;
}

void workflow_manifest_free(struct workflow_manifest *manifest) {
    free(manifest->name);
    free(manifest->spec_file);
    free(manifest->handler);
    *manifest = (struct workflow_manifest){0};
}
