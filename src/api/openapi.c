/* The API descriptions, made from the route table. */
#include "api/routes.h"

static void add_parameter(json_t *list, const char *place,
                          const struct route_parameter *parameter) {
    json_array_append_new(list,
                          json_pack("{ss ss ss sb s{ss}}", "in", place, "name", parameter->name,
                                    "description", parameter->description, "required",
                                    strcmp(place, "path") == 0, "schema", "type", parameter->type));
}

static json_t *describe_responses(void) {
    json_t *text = json_pack("{ss}", "type", "string");
    return json_pack("{s{ss} s{ss s{s{s{ss s{s{ss} sO sO so}}}}}}", "200", "description",
                     "Success.", "default", "description", "An error.", "content",
                     "application/json", "schema", "type", "object", "properties", "code", "type",
                     "integer", "type", text, "message", text, "detail", text);
}

static void add_operation(json_t *paths, const char *path, const struct route *route,
                          const char *id) {
    static const struct route_parameter name = {"model_name", "string", "The model's name."};
    static const struct route_parameter version = {"model_version", "string", "Its version."};
    json_t *parameters = json_array();
    if (strstr(path, "{model_name}") != NULL)
        add_parameter(parameters, "path", &name);
    if (strstr(path, "{workflow_name}") != NULL)
        add_parameter(parameters, "path",
                      &(struct route_parameter){"workflow_name", "string", "The workflow's name."});
    if (strstr(path, "{model_version}") != NULL)
        add_parameter(parameters, "path", &version);
    for (const struct route_parameter *query = route->query; query != NULL && query->name != NULL;
         query++)
        add_parameter(parameters, "query", query);
    json_t *body = (route->flags & ROUTE_TAKES_BODY) != 0
                       ? json_pack("{ss s{s{s{ss ss}}}}", "description", "The handler's input.",
                                   "content", "*/*", "schema", "type", "string", "format", "binary")
                       : NULL;
    if (json_object_get(paths, path) == NULL)
        json_object_set_new(paths, path, json_object());
    json_object_set_new(json_object_get(paths, path), route->method,
                        json_pack("{ss ss so so* so}", "description", route->summary, "operationId",
                                  id, "parameters", parameters, "requestBody", body, "responses",
                                  describe_responses()));
}

/* Takes over both references. */
static bool reply(const struct call *call, json_t *title, const char *version, json_t *paths) {
    request_reply_json(call->request, 200,
                       json_pack("{ss s{so ss} so}", "openapi", "3.0.1", "info", "title", title,
                                 "version", version, "paths", paths));
    return true;
}

bool openapi_server(struct call *call, struct error *error) {
    (void)error;
    bool translates = registry_find_offering(call->api->registry, OPERATION_TRANSLATE) != NULL;
    const char *base = call->api->config->translation_base;
    json_t *paths = json_object();
    for (const struct route *route = routes; route < routes + routes_count; route++) {
        if (route->operation_id == NULL ||
            (route->surfaces & (call->surfaces | SURFACE_METRICS)) == 0 ||
            ((route->flags & ROUTE_TRANSLATION) != 0 && !translates))
            continue;
        bool moved = (route->flags & ROUTE_UNDER_BASE) != 0 && base != NULL;
        char *path = mem_format("%s%s", moved ? base : "", route->path);
        add_operation(paths, path, route, route->operation_id);
        free(path);
    }
    return reply(call, json_string("TorchServe APIs"), FLAMBEAU_TORCHSERVE_VERSION, paths);
}

bool openapi_prediction(const struct call *call) {
    char *name = str_dup(call->model);
    /* TorchServe lists /prediction/NAME here, which is not a route. */
    char *own_path = mem_format("/predictions/%s", name);
    json_t *paths = json_object();
    for (const struct route *route = routes; route < routes + routes_count; route++) {
        if (str_is(STR("predictions"), route->operation_id))
            add_operation(paths, route->handle == inference_predict ? own_path : route->path, route,
                          name);
    }
    json_t *title = json_sprintf("RESTful API for: %s", name);
    free(own_path);
    free(name);
    return reply(call, title, "1.0.0", paths);
}

bool openapi_management(struct call *call, struct error *error) {
    const struct model *model =
        registry_find(call->api->registry, call->model, call->version, error);
    if (model == NULL)
        return false;
    json_t *paths = json_object();
    for (const struct route *route = routes; route < routes + routes_count; route++) {
        if (route->operation_id != NULL && route->surfaces == SURFACE_MANAGEMENT &&
            str_starts(str_of(route->path), "/models/"))
            add_operation(paths, route->path, route, route->operation_id);
    }
    return reply(call, json_sprintf("RESTful Management API for: %s", model_spec(model)->name),
                 FLAMBEAU_TORCHSERVE_VERSION, paths);
}
