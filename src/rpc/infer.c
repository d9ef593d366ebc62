/* ModelInfer. */
#include "rpc/infer.h"

#include "request/headers.h"
#include "request/tensor.h"
#include "rpc/methods.h"

bool infer_start(struct rpc *rpc, struct error *error) {
    const Inference__ModelInferRequest *message = rpc->message;
    struct request *request = rpc->call.request;
    if (message->model_name[0] == '\0')
        return error_set(error, ERROR_BAD_REQUEST, "Parameter model_name is required.");
    size_t json_len = 0;
    bool ok = infer_request_to_http(message, &request->body, &json_len, error);
    request_charge(request, request->body.capacity);
    if (!ok) {
        /* A bad tensor is INVALID_ARGUMENT in both the standard gRPC package and TorchServe's. */
        rpc->style = RPC_STANDARD;
        return false;
    }
    buf_add(&request->headers, STR(TENSOR_JSON_LENGTH_HEADER "\0"));
    buf_add_uint(&request->headers, json_len);
    buf_add_char(&request->headers, '\0');
    struct str type =
        rpc->style == RPC_STANDARD ? STR(TENSOR_CONTENT_TYPE) : STR(TENSOR_CONTENT_TYPE "+base64");
    request_add_param(request, (struct request_param){STR("body"), type, buf_str(&request->body)});
    rpc_name_model(rpc, message->model_name, message->model_version);
    return inference_submit(&rpc->call, OPERATION_PREDICT, error);
}

/* Gives a new reference, and leaves the raw tensors in `*raw`. */
static json_t *split_answer(const struct reply *reply, struct str *raw, struct error *error) {
    int64_t json_len = (int64_t)reply->body.len;
    struct str stated = headers_get(reply->headers, TENSOR_JSON_LENGTH_HEADER);
    if (reply->more) {
        error_set(error, ERROR_INTERNAL, "it is a stream");
        return NULL;
    }
    if ((stated.ptr != NULL && !str_to_int(stated, &json_len)) ||
        (uint64_t)json_len > reply->body.len) {
        error_set(error, ERROR_INTERNAL, "its Inference-Header-Content-Length is wrong");
        return NULL;
    }
    *raw = str_skip(reply->body, (size_t)json_len);
    json_t *json = json_loadb(reply->body.ptr, (size_t)json_len, JSON_ALLOW_NUL, NULL);
    if (json == NULL)
        error_set(error, ERROR_INTERNAL, "it is not JSON");
    return json;
}

void infer_encode(struct rpc *rpc, const struct reply *reply) {
    const Inference__ModelInferRequest *message = rpc->message;
    struct failure failure;
    if (rpc_failure_of(reply, &failure)) {
        rpc_end(rpc, reply, &failure);
        return;
    }
    Inference__ModelInferResponse response = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    response.model_name = message->model_name;
    response.model_version = message->model_version;
    response.id = message->id;
    struct arena arena = {0};
    struct error error;
    struct str raw = STR_NONE;
    json_t *json = split_answer(reply, &raw, &error);
    if (json != NULL && infer_response_from_http(&response, &arena, json, raw,
                                                 message->n_raw_input_contents > 0, &error))
        rpc_send(rpc, &response, false);
    else
        rpc_end(rpc, reply,
                &(struct failure){.status = error_status(ERROR_INTERNAL),
                                  .message = STR("The answer is not an Open Inference response."),
                                  .detail = str_of(error.message)});
    json_decref(json);
    arena_free(&arena);
}
