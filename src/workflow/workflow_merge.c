/* workflow_merge: builds the answer of a workflow that has several final nodes. */
#include "base/text.h"
#include "workflow/workflow.h"

static bool is_json(struct str text) {
    /* jansson overlooks a NUL after a number or a constant. */
    if (text.len == 0 || str_has(text, '\0'))
        return false;
    json_t *value = json_loadb(text.ptr, text.len,
                               JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    bool parsed = value != NULL;
    json_decref(value);
    return parsed;
}

/* Copies the JSON as text instead of parsing it, so that numbers keep every digit. Indenting after
 * each line break is safe, because a JSON string cannot hold a bare one. */
static void add_indented(struct buf *out, struct str json) {
    for (buf_add(out, str_cut(&json, '\n')); json.ptr != NULL; buf_add(out, str_cut(&json, '\n')))
        buf_add(out, STR("\n  "));
}

bool workflow_merge(struct buf *out, const char *node, struct str output, struct error *error) {
    if (!text_is_utf8(output)) {
        error_set(error, ERROR_INTERNAL, "Error executing %s", node);
        return error_detail(error, "with several final nodes, each must give JSON or UTF-8 text");
    }
    buf_add(out, out->len == 0 ? STR("{\n  ") : STR(",\n  "));
    text_add_json(out, str_of(node));
    buf_add(out, STR(": "));
    if (is_json(output))
        add_indented(out, str_trim(output));
    else
        text_add_json(out, output);
    return true;
}
