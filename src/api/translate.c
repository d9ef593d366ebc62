/* nllb-serve's routes. The handler reads the parameters; this only picks where they come from. */
#include "api/routes.h"
#include "request/headers.h"

/* Three routes share the operation, and the handler tells them apart by `url_path`. */
static bool ask_translator(struct call *call, struct str route, struct error *error) {
    const struct model *model = registry_find_offering(call->api->registry, OPERATION_TRANSLATE);
    call->model = str_of(model_spec(model)->name);
    headers_add(&call->request->headers, STR("url_path"), route);
    return inference_submit(call, OPERATION_TRANSLATE, error);
}

/* Renames the form's `source` fields to source.0, source.1 and so on, because a handler sees only
 * the last of several parameters with one name. Drops fields whose names would clash. */
static void number_sources(struct request *request) {
    size_t kept = 0;
    size_t sources = 0;
    for (size_t i = 0; i < request->param_count; i++) {
        struct request_param param = {request->params[i].name, .value = request->params[i].value};
        if (str_is(param.name, "source")) {
            char *name = mem_format("source.%zu", sources++);
            param.name = arena_copy(&request->arena, str_of(name));
            free(name);
        } else if (str_starts(param.name, "source.") || str_is(param.name, "body") ||
                   str_is(param.name, "query")) {
            continue;
        }
        request->params[kept++] = param;
    }
    request->param_count = kept;
}

bool translate_text(struct call *call, struct error *error) {
    struct request *request = call->request;
    struct str type = headers_get(buf_str(&request->headers), "content-type");
    type = str_trim(str_before(type, ';'));
    struct request_param whole = {STR("query"), .value = STR("")};
    if (request->method == METHOD_HEAD) {
        request_reply(request, &(struct reply){.status = 400});
        return true;
    }
    if (request->method == METHOD_GET) {
        whole.value = request->query;
    } else if (str_is_nocase(type, "application/json")) {
        whole = (struct request_param){STR("body"), .value = buf_str(&request->body)};
    } else if (str_is_nocase(type, "application/x-www-form-urlencoded")) {
        whole.value = buf_str(&request->body);
    } else if (str_is_nocase(type, "multipart/form-data")) {
        number_sources(request);
        return ask_translator(call, STR("translate"), error);
    }
    request_drop_params(request);
    request_add_param(request, whole);
    return ask_translator(call, STR("translate"), error);
}

bool translate_languages(struct call *call, struct error *error) {
    request_drop_params(call->request);
    return ask_translator(call, STR("languages"), error);
}

bool translate_about(struct call *call, struct error *error) {
    request_drop_params(call->request);
    return ask_translator(call, STR("about"), error);
}

/* The page's links are relative, so its address must end in a slash. */
bool translate_page(struct call *call, struct error *error) {
    if (str_ends(call->request->path, "/"))
        return pages_reply(call->request, "translate", STR("index.html"), error);
    return translate_point_to_page(call, error);
}

/* `translation_base` holds no character that needs escaping, in a header or in HTML. */
bool translate_point_to_page(struct call *call, struct error *error) {
    (void)error;
    const char *base = call->api->config->translation_base;
    base = base != NULL ? base : "";
    struct buf page = {0};
    struct buf headers = {0};
    buf_format(&page, "<!doctype html>\n<title>Translation</title>\n<a href=\"%s/\">%s/</a>\n",
               base, base);
    bool at_root = str_is(call->request->path, "/");
    char *place = mem_format("%s/", base);
    if (!at_root)
        headers_add(&headers, STR("location"), str_of(place));
    free(place);
    request_reply(call->request, &(struct reply){.status = at_root ? 200 : 308,
                                                 .content_type = STR("text/html; charset=utf-8"),
                                                 .headers = buf_str(&headers),
                                                 .body = buf_str(&page)});
    buf_free(&headers);
    buf_free(&page);
    return true;
}

bool translate_file(struct call *call, struct error *error) {
    return pages_reply(call->request, "translate", call->rest, error);
}

bool translate_icon(struct call *call, struct error *error) {
    return pages_reply(call->request, "translate", STR("favicon.svg"), error);
}
