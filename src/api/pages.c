/* The files of web/, which the build puts into the program. */
#include "api/pages.h"

#include "api/routes.h"

static struct str content_type_of(struct str name) {
    if (str_ends(name, ".html"))
        return STR("text/html; charset=utf-8");
    if (str_ends(name, ".css"))
        return STR("text/css; charset=utf-8");
    if (str_ends(name, ".js"))
        return STR("text/javascript; charset=utf-8");
    return str_ends(name, ".svg") ? STR("image/svg+xml") : STR("application/octet-stream");
}

#define HEADERS(policy)                                                                            \
    STR("content-security-policy\0" policy "\0x-content-type-options\0nosniff\0")

/* The hash of the one inline script in translate/index.html. Chromium's console gives the new hash
 * when that script changes. */
#define TRANSLATE_SCRIPT "'sha256-wZOtfHmOsU5QMdGj1JWOXA4/HdsBjg8jkbcjfS/2GPE='"

/* Forbid framing the dashboard. Another site could otherwise embed it, and trick a visitor into
 * pressing its buttons. */
static struct str headers_of(const char *folder) {
    return strcmp(folder, "ui") == 0
               ? HEADERS("default-src 'self'; frame-ancestors 'none'")
               : HEADERS("default-src 'self'; script-src 'self' " TRANSLATE_SCRIPT);
}

bool pages_reply(struct request *request, const char *folder, struct str name,
                 struct error *error) {
    for (const struct page_file *file = page_files; file->name != NULL; file++) {
        if (strcmp(file->folder, folder) != 0 || !str_is(name, file->name))
            continue;
        request_reply(request, &(struct reply){.status = 200,
                                               .content_type = content_type_of(name),
                                               .headers = headers_of(folder),
                                               .body = {file->bytes, file->size}});
        return true;
    }
    return api_refuse_path(error);
}
