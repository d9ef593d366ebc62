/* Triton's clients name a request's sequence among its parameters, where TorchServe's use headers.
 * This file turns those parameters into the headers. */
#include "api/routes.h"
#include "base/json_scan.h"
#include "base/units.h"
#include "request/headers.h"

static const char *const parameter_names[] = {
    [SEQUENCE_HEADER_ID] = "sequence_id",
    [SEQUENCE_HEADER_START] = "sequence_start",
    [SEQUENCE_HEADER_END] = "sequence_end",
};

/* The request's "parameters". They are absent if the JSON is malformed, which its worker reports.
 */
static struct str parameters_of(struct str json) {
    static const char *const member = "parameters";
    struct str request = STR_NONE;
    struct str parameters = STR_NONE;
    size_t offset = 0;
    if (json.len > 0 && json_scan_check(json, &offset) && json_scan_next(&json, &request))
        json_scan_members(request, &member, &parameters, 1);
    return parameters;
}

/* Leaves `id` empty for 0 and for an empty string, which to Triton mean that there is no sequence.
 */
static bool read_id(struct str value, struct buf *id, struct error *error) {
    bool is_string = json_scan_starts(value, '"');
    bool ok = !is_string || json_scan_string(value, id);
    if (!is_string && !str_is(value, "0"))
        buf_add(id, value);
    for (size_t i = 0; ok && i < id->len; i++) {
        unsigned char byte = (unsigned char)id->ptr[i];
        ok = is_string ? byte >= ' ' : byte >= '0' && byte <= '9';
    }
    return ok || error_set(error, ERROR_BAD_REQUEST,
                           "The parameter sequence_id must be a whole number, or a string without "
                           "control characters.");
}

static bool pass_on_flag(const struct call *call, const struct str *values,
                         enum sequence_header which, bool *flag, struct error *error) {
    *flag = str_is(values[which], "true");
    if (*flag)
        headers_add(&call->request->headers,
                    str_of(config_sequence_header(call->api->config, which)), STR("true"));
    return *flag || values[which].ptr == NULL || str_is(values[which], "false") ||
           error_set(error, ERROR_BAD_REQUEST, "The parameter %s must be true or false.",
                     parameter_names[which]);
}

bool triton_read_sequence(const struct call *call, struct str json, struct error *error) {
    struct request *request = call->request;
    const char *id_header = config_sequence_header(call->api->config, SEQUENCE_HEADER_ID);
    if (!serving_has_sequences(call->api->registry, call->model, call->version) ||
        headers_get(buf_str(&request->headers), id_header).len > 0)
        return true;
    struct str values[COUNT_OF(parameter_names)];
    json_scan_members(parameters_of(json), parameter_names, values, COUNT_OF(values));
    struct buf id = {0};
    bool ok =
        values[SEQUENCE_HEADER_ID].ptr == NULL || read_id(values[SEQUENCE_HEADER_ID], &id, error);
    if (ok && id.len > 0) {
        headers_add(&request->headers, str_of(id_header), buf_str(&id));
        bool starts = false;
        ok = pass_on_flag(call, values, SEQUENCE_HEADER_START, &starts, error) &&
             pass_on_flag(call, values, SEQUENCE_HEADER_END, &request->ends_sequence, error);
    }
    buf_free(&id);
    return ok;
}
