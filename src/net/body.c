#include "net/body.h"

#include "base/units.h"
#include "net/form.h"
#include "request/headers.h"

bool body_check_size(uint64_t size, uint64_t bytes_max, struct error *error) {
    return size <= bytes_max ||
           error_set(error, ERROR_TOO_LARGE,
                     "The request body is larger than max_request_size, which is %" PRIu64
                     " bytes.",
                     bytes_max);
}

bool body_reserve(struct request *request, uint64_t size, uint64_t capacity, uint64_t bytes_max,
                  struct error *error) {
    if (!body_check_size(size, bytes_max, error))
        return false;
    if (size <= request->body.capacity)
        return true;
    capacity = min_u64(capacity, bytes_max);
    uint64_t more = capacity - request->body.capacity;
    if (size > BODY_SMALL_BYTES && !budget_has_room(request->budget, more))
        return budget_refuse(request->budget, error);
    request_charge(request, more);
    request_resize_body(request, capacity);
    return true;
}

bool body_add_of(struct request *request, struct str bytes, uint64_t total, struct error *error) {
    /* Growing a buffer can copy it, so it takes its final size early. A client must first have sent
     * a part, or it could fill the budget by only announcing large bodies on many streams. */
    uint64_t size = request->body.len + bytes.len;
    bool ok =
        body_reserve(request, size, size >= BODY_SMALL_BYTES ? total : 2 * size, total, error);
    buf_add(&request->body, ok ? bytes : STR_NONE);
    return ok;
}

bool body_add(struct request *request, struct str bytes, uint64_t bytes_max, struct error *error) {
    uint64_t size = request->body.len + bytes.len;
    bool ok = body_reserve(request, size, 2 * size, bytes_max, error);
    buf_add(&request->body, ok ? bytes : STR_NONE);
    return ok;
}

void body_finish(struct request *request, bool has_length) {
    form_fill_params(request, headers_get(buf_str(&request->headers), "content-type"));
    if (!has_length) {
        buf_add(&request->headers, STR("content-length\0"));
        buf_add_uint(&request->headers, request->body.len);
        buf_add_char(&request->headers, '\0');
    }
    request_charge(request, request->headers.capacity +
                                2 * request->param_capacity * sizeof(struct request_param));
}
