/* The input is a Content-Type line and a body. It is also a field's value, which must come back
 * unchanged from a form of either kind. */
#include "fuzz.h"

#include "request/form.h"

#define BOUNDARY "edge"

static struct budget budget;

static struct request *parse(struct str content_type, struct str body) {
    struct request *request = request_new(&budget, NULL, NULL);
    if (body.len > 0) {
        /* No spare capacity, so that the sanitizer sees a read past the end. */
        request->body = (struct buf){mem_resize(NULL, body.len), body.len, body.len};
        memcpy(request->body.ptr, body.ptr, body.len);
    }
    form_fill_params(request, content_type);
    return request;
}

static void check_any_body(struct str body) {
    struct str content_type = str_cut(&body, '\n');
    struct request *request = parse(content_type, body);
    CHECK(request->param_count <= FORM_PARTS_MAX);
    struct buf values = {0};
    for (size_t i = 0; i < request->param_count; i++) {
        const struct request_param *param = &request->params[i];
        CHECK(param->name.ptr != NULL && text_is_utf8(param->name));
        CHECK(text_is_utf8(param->content_type) || !text_is_utf8(content_type));
        buf_add(&values, param->value);
    }
    CHECK(values.len <= body.len);
    buf_free(&values);
    request_unref(request);
}

/* The form holds `value` as "a", and then "z" as "b". */
static void check_fields(struct str content_type, struct buf *body, struct str value) {
    struct request *request = parse(content_type, buf_str(body));
    const struct request_param *params = request->params;
    CHECK(request->form_fault.ptr == NULL && request->param_count == 2);
    CHECK(str_is(params[0].name, "a") && str_equal(params[0].value, value));
    CHECK(str_is(params[1].name, "b") && str_is(params[1].value, "z"));
    request_unref(request);
    buf_free(body);
}

static void check_urlencoded(struct str value) {
    struct buf body = {0};
    buf_add(&body, STR("a="));
    for (size_t i = 0; i < value.len; i++) {
        if (str_has(STR("%&+\0\xFF"), value.ptr[i]))
            buf_format(&body, "%%%02x", (unsigned char)value.ptr[i]);
        else
            buf_add(&body, value.ptr[i] == ' ' ? STR("+") : (struct str){value.ptr + i, 1});
    }
    buf_add(&body, STR("&b=z"));
    check_fields(STR("application/x-www-form-urlencoded"), &body, value);
}

static void check_multipart(struct str value) {
    if (contains(value, STR("--" BOUNDARY)))
        return;
    struct buf body = {0};
    buf_add(&body, STR("--" BOUNDARY "\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n"));
    buf_add(&body, value);
    buf_add(&body, STR("\r\n--" BOUNDARY "\r\nContent-Disposition: form-data; name=b\r\n\r\nz"
                       "\r\n--" BOUNDARY "--\r\n"));
    check_fields(STR("multipart/form-data; boundary=" BOUNDARY), &body, value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct str input = {(const char *)data, size};
    check_any_body(input);
    check_urlencoded(input);
    check_multipart(input);
    CHECK(budget.used_bytes == 0);
    return 0;
}
