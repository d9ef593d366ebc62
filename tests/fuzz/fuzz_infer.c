/* The input is a ModelInferRequest, which must become valid JSON and as many raw bytes as that
 * says. Given back as an answer, its tensors must survive the way through typed contents unchanged.
 * The input is also a worker's answer: JSON, a NUL and raw bytes. */
#include "fuzz.h"

#include "rpc/infer.h"
#include "rpc/methods.h"

static struct budget budget = {.limit_bytes = GIB};

static struct buf joined(const struct request_param *param) {
    struct buf whole = {0};
    buf_add(&whole, param->value);
    for (size_t i = 0; i < param->tail_count; i++)
        buf_add(&whole, param->tail[i]);
    return whole;
}

/* Returns the part of `raw` that follows the output's bytes. */
static struct str check_same_again(const Inference__ModelInferResponse *response, size_t index,
                                   struct str raw) {
    Inference__ModelInferRequest__InferInputTensor input =
        INFERENCE__MODEL_INFER_REQUEST__INFER_INPUT_TENSOR__INIT;
    input.datatype = response->outputs[index]->datatype;
    input.contents = response->outputs[index]->contents;
    Inference__ModelInferRequest message = INFERENCE__MODEL_INFER_REQUEST__INIT;
    message.n_inputs = 1;
    message.inputs = (Inference__ModelInferRequest__InferInputTensor *[]){&input};
    message.n_raw_input_contents = response->n_raw_output_contents > 0;
    if (message.n_raw_input_contents > 0)
        message.raw_input_contents = &response->raw_output_contents[index];
    struct request *request = request_new(&budget, NULL, NULL);
    struct request_param param = {0};
    struct error error;
    CHECK(infer_request_to_http(request, &message, &param, &error));
    struct str again = param.tail[0];
    CHECK(again.len <= raw.len);
    bool is_bool = input.contents != NULL && input.contents->n_bool_contents > 0;
    for (size_t i = 0; i < again.len; i++)
        CHECK(again.ptr[i] == (is_bool ? raw.ptr[i] != 0 : raw.ptr[i]));
    request_unref(request);
    return str_skip(raw, again.len);
}

/* Returns how many of the raw bytes came back, or all of them if the answer was refused. */
static size_t try_as_answer(const json_t *json, struct str raw) {
    Inference__ModelInferRequest message = INFERENCE__MODEL_INFER_REQUEST__INIT;
    struct rope encoded = {0};
    struct error error;
    struct str rest = raw;
    if (infer_response_from_http(&message, (struct infer_answer){json, raw, NULL, GIB}, &encoded,
                                 &error)) {
        struct buf bytes = {0};
        rope_take(&encoded, encoded.len, &bytes);
        Inference__ModelInferResponse *response =
            inference__model_infer_response__unpack(NULL, bytes.len, (const uint8_t *)bytes.ptr);
        CHECK(response != NULL &&
              response->n_outputs == json_array_size(json_object_get(json, "outputs")));
        for (size_t i = 0; i < response->n_outputs; i++)
            rest = check_same_again(response, i, rest);
        inference__model_infer_response__free_unpacked(response, NULL);
        buf_free(&bytes);
        CHECK(encoded.held_bytes == 0);
    } else {
        rest.len = 0;
    }
    rope_free(&encoded);
    return raw.len - rest.len;
}

static void check_http_form(struct str body, size_t json_len, size_t input_count) {
    /* jansson cannot read the upper half of UINT64 as integers. */
    json_t *json = json_loadb(body.ptr, json_len, JSON_DECODE_INT_AS_REAL, NULL);
    json_t *inputs = json_object_get(json, "inputs");
    CHECK(json_is_array(inputs) && json_array_size(inputs) == input_count);
    size_t raw_bytes = 0;
    for (size_t i = 0; i < input_count; i++) {
        json_t *parameters = json_object_get(json_array_get(inputs, i), "parameters");
        json_int_t size =
            (json_int_t)json_real_value(json_object_get(parameters, "binary_data_size"));
        json_object_set_new(parameters, "binary_data_size", json_integer(size));
        raw_bytes += (size_t)size;
    }
    CHECK(json_len + raw_bytes == body.len);
    json_object_set(json, "outputs", inputs);
    CHECK(try_as_answer(json, str_skip(body, json_len)) == raw_bytes);
    json_decref(json);
}

static void try_as_request(struct str start, struct str end) {
    struct request *request = request_new(&budget, NULL, NULL);
    buf_add(&request->body, start);
    buf_add(&request->body, end);
    request_charge(request, request->body.capacity);
    struct error error = {0};
    const Inference__ModelInferRequest *message = infer_request_decode(request, &error);
    struct request_param param = {0};
    if (message != NULL && infer_request_to_http(request, message, &param, &error)) {
        struct buf body = joined(&param);
        check_http_form(buf_str(&body), param.value.len, message->n_inputs);
        buf_free(&body);
    } else {
        CHECK(message == NULL || error.code == ERROR_BAD_REQUEST);
    }
    request_unref(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct str input = {(const char *)data, size};
    try_as_request(input, STR(""));
    /* With a large raw tensor before it, the message is decoded in place. */
    static const char large[3 + 8192] = "\x3A\x80\x40";
    try_as_request((struct str){large, sizeof large}, input);

    struct str text = str_cut(&input, '\0');
    json_t *json = json_loadb(text.ptr, text.len, JSON_ALLOW_NUL, NULL);
    if (input.ptr != NULL)
        try_as_answer(json, input);
    json_decref(json);
    return 0;
}
