/* The input is a request to flambeau-onnx: JSON, and after a NUL any raw bytes. Every tensor that
 * is accepted must be as large as its shape says. Echoed as an answer and read again as a request,
 * it must give the same answer. */
#include "fuzz.h"

#include "onnx/response.h"

#include <stdio.h>

static void echo(const struct infer_request *request, struct buf *body, size_t *json_len) {
    struct error error;
    if (!response_write(request, request->inputs, "m", STR("id"), body, json_len, &error))
        body->len = 0;
}

static void check_echo(const struct infer_request *request) {
    const struct value *input = &request->inputs[0];
    size_t wanted = 0;
    size_t count = 0;
    CHECK(shape_count(&input->shape, &wanted));
    CHECK(tensor_count_elements(input->type, buf_str(&input->raw), &count) && count == wanted);

    struct buf body = {0};
    size_t json_len = 0;
    echo(request, &body, &json_len);
    if (body.len > 0 && json_len == 0) {
        struct buf text = {0};
        buf_add(&text, buf_str(&body));
        struct str before = STR("\"m\",\"outputs\":[");
        char *at = memmem(text.ptr, text.len, before.ptr, before.len);
        CHECK(at != NULL);
        memmove(at, "\"m\", \"inputs\":[", before.len);
        struct infer_request again;
        struct error error;
        CHECK(infer_request_parse(&again, request->signature, buf_str(&text), STR_NONE, &error));
        text.len = 0;
        echo(&again, &text, &json_len);
        CHECK(str_equal(buf_str(&text), buf_str(&body)));
        infer_request_free(&again);
        buf_free(&text);
    }
    buf_free(&body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const types[] = {"BOOL", "INT8", "INT64", "UINT64", "FP16",
                                        "BF16", "FP32", "FP64",  "BYTES"};
    struct str tail = {(const char *)data, size};
    struct str json = str_cut(&tail, '\0');
    char length[24];
    snprintf(length, sizeof length, "%zu", json.len);
    /* Of the exact size, so that reading past its end shows. */
    char *body = mem_resize(NULL, max_u64(json.len + tail.len, 1));
    if (json.len > 0)
        memcpy(body, json.ptr, json.len);
    if (tail.len > 0)
        memcpy(body + json.len, tail.ptr, tail.len);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct port port = {"x", tensor_type_find(str_of(types[i]))};
        struct signature signature = {{&port, 1}, {&port, 1}};
        struct infer_request request;
        struct error error;
        if (infer_request_parse(&request, &signature, (struct str){body, json.len + tail.len},
                                tail.ptr != NULL ? str_of(length) : STR_NONE, &error))
            check_echo(&request);
        else
            CHECK(error.code == ERROR_BAD_REQUEST);
        infer_request_free(&request);
    }
    free(body);
    return 0;
}
