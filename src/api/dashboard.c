/* The dashboard's files and actions. */
#include "api/routes.h"

/* The page's links are relative, so that it works under a proxy's prefix. They resolve correctly
 * only from /ui/, so /ui is redirected there. */
bool dashboard_file(struct call *call, struct error *error) {
    if (call->rest.ptr != NULL)
        return pages_reply(call->request, "ui", call->rest, error);
    if (str_ends(call->request->path, "/"))
        return pages_reply(call->request, "ui", STR("index.html"), error);
    request_reply(call->request, &(struct reply){.status = 308, .headers = STR("location\0ui/\0")});
    return true;
}

/* The page names a model in the query, because a path cannot carry a name that has a slash or is
 * "..". */
static bool take_model(struct call *call, struct error *error) {
    struct query query;
    if (!query_parse(&query, call->request, error))
        return false;
    call->model = query_text(&query, "model_name");
    call->version = query_text(&query, "model_version");
    return (call->model.len > 0 && call->version.len > 0) ||
           error_set(error, ERROR_BAD_REQUEST,
                     "Parameters model_name and model_version are required.");
}

bool dashboard_predict(struct call *call, struct error *error) {
    return take_model(call, error) && inference_predict(call, error);
}

bool dashboard_scale(struct call *call, struct error *error) {
    return take_model(call, error) && management_scale(call, error);
}

bool dashboard_set_default(struct call *call, struct error *error) {
    return take_model(call, error) && management_set_default(call, error);
}
