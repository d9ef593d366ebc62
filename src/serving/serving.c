#include "serving/serving.h"

bool serving_admit(const struct request *request, struct error *error) {
    if (request->form_fault.ptr != NULL)
        return error_set(error, ERROR_BAD_REQUEST, "Malformed form: %.*s.",
                         STR_ARG(request->form_fault));
    /* The transports read a small request even when the budget is used up, so that probes work. It
     * must not reach a model then, because its answer may be large. */
    if (request->budget->used_bytes - request->charged_bytes > request->budget->limit_bytes)
        return budget_refuse(request->budget, error);
    return true;
}

bool serving_claim(struct registry *registry, struct str name, struct model_claim *claim) {
    struct error ignored;
    struct model *model = registry_find(registry, name, STR_NONE, &ignored);
    if (model != NULL)
        model_claim(model, claim);
    return model != NULL;
}

bool serving_submit(struct registry *registry, struct serving_target target,
                    struct request *request, struct error *error) {
    struct model *model = target.claim != NULL
                              ? target.claim->model
                              : registry_find(registry, target.name, target.version, error);
    if (model == NULL)
        return false;
    const struct model_spec *spec = model_spec(model);
    if (!traits_offer(&spec->traits, request->operation))
        return error_set(error, ERROR_BAD_REQUEST, "Model \"%s\" does not offer the operation %s.",
                         spec->name, operation_name(request->operation));
    if (spec->package.takes_raw_body && request->body.len > 0)
        request_take_body_whole(request, STR("application/octet-stream"));
    /* Describing is a management call, and those are served however full the server is. */
    bool needs_admission = target.claim == NULL && request->operation != OPERATION_DESCRIBE;
    if (needs_admission && !serving_admit(request, error))
        return false;
    model_submit(model, request, target.version.ptr != NULL);
    return true;
}
