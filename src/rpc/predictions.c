/* TorchServe's inference service. */
#include "base/text.h"
#include "base/units.h"
#include "request/headers.h"
#include "rpc/fields.h"
#include "rpc/methods.h"

#include <inference.pb-c.h>

#define TYPE(name) Org__Pytorch__Serve__Grpc__Inference__##name
#define CONSTANT(name) ORG__PYTORCH__SERVE__GRPC__INFERENCE__##name

#define INPUTS_MAX 10000 /* The same limit as for a form's fields. */
#define PREDICTION_FIELD 1
#define FAILURE_TEXT_BYTES_MAX (64 * KIB)

bool predictions_ping(struct rpc *rpc, struct error *error) {
    return status_ping(&rpc->call, error);
}

void predictions_encode_ping(struct rpc *rpc, const struct reply *reply) {
    TYPE(TorchServeHealthResponse) response = CONSTANT(TORCH_SERVE_HEALTH_RESPONSE__INIT);
    response.health = rpc_text(rpc, str_trim(reply->body));
    rpc_send(rpc, &response, false);
}

static struct str sequence_of(const struct rpc *rpc) {
    const TYPE(PredictionsRequest) *message = rpc->message;
    return message->optional_sequence_id_case != 0 ? str_of(message->sequence_id) : STR_NONE;
}

static struct str value_of(const TYPE(PredictionsRequest__InputEntry) * entry) {
    return (struct str){entry->value.len > 0 ? (const char *)entry->value.data : "",
                        entry->value.len};
}

/* A sequence's flags come as inputs, and handlers look for them among the headers. */
static bool pass_on_flag(struct rpc *rpc, enum sequence_header which) {
    const TYPE(PredictionsRequest) *message = rpc->message;
    const char *name = config_sequence_header(rpc->call.api->config, which);
    for (size_t i = 0; i < message->n_input; i++) {
        if (strcmp(message->input[i]->key, name) == 0 &&
            str_is_nocase(value_of(message->input[i]), "true")) {
            headers_add(&rpc->call.request->headers, str_of(name), STR("true"));
            return true;
        }
    }
    return false;
}

static bool submit(struct rpc *rpc, bool needs_sequence, struct error *error) {
    const TYPE(PredictionsRequest) *message = rpc->message;
    struct request *request = rpc->call.request;
    if (message->model_name[0] == '\0')
        return error_set(error, ERROR_BAD_REQUEST, "Parameter model_name is required.");
    if (message->n_input > INPUTS_MAX)
        return error_set(error, ERROR_BAD_REQUEST, "A request may have %d inputs.", INPUTS_MAX);
    struct str sequence = sequence_of(rpc);
    for (size_t i = 0; i < sequence.len; i++) {
        if ((unsigned char)sequence.ptr[i] < ' ') /* The id becomes a header's value. */
            return error_set(error, ERROR_BAD_REQUEST, "sequence_id holds a control character.");
    }
    bool starts = pass_on_flag(rpc, SEQUENCE_HEADER_START);
    pass_on_flag(rpc, SEQUENCE_HEADER_END);
    if (needs_sequence && sequence.len == 0 && !starts)
        return error_set(error, ERROR_BAD_REQUEST, "Parameter sequenceId is required.");
    if (sequence.len > 0) {
        const char *name = config_sequence_header(rpc->call.api->config, SEQUENCE_HEADER_ID);
        buf_add_bytes(&request->headers, name, strlen(name) + 1);
        text_add_utf8(&request->headers, sequence);
        buf_add_char(&request->headers, '\0');
    }
    for (size_t i = 0; i < message->n_input; i++)
        request_add_param(request, (struct request_param){.name = str_of(message->input[i]->key),
                                                          .value = value_of(message->input[i])});
    rpc_name_model(rpc, message->model_name, message->model_version);
    return inference_submit(&rpc->call, OPERATION_PREDICT, error);
}

bool predictions_start(struct rpc *rpc, struct error *error) {
    return submit(rpc, false, error);
}

bool predictions_start_in_sequence(struct rpc *rpc, struct error *error) {
    return submit(rpc, true, error);
}

static void send_response(struct rpc *rpc, struct str body, struct blob *owner,
                          TYPE(Status) * status, bool more) {
    TYPE(PredictionResponse) response = CONSTANT(PREDICTION_RESPONSE__INIT);
    response.status = status;
    /* Read the id from the headers, because model_sequence_join may have made one up. A value in a
     * header block ends in a NUL, so it can be used as a C string. */
    struct str sequence =
        headers_get(buf_str(&rpc->call.request->headers),
                    config_sequence_header(rpc->call.api->config, SEQUENCE_HEADER_ID));
    if (sequence.len > 0) {
        response.optional_sequence_id_case =
            CONSTANT(PREDICTION_RESPONSE__OPTIONAL_SEQUENCE_ID_SEQUENCE_ID);
        response.sequence_id = (char *)sequence.ptr;
    }
    struct rope message = {0};
    if (body.len > 0) /* The prediction is added by hand, because protobuf-c would copy it. */
        fields_add_head(&message, PREDICTION_FIELD, body.len);
    rope_add(&message, body, owner);
    rpc_pack_rope(&message, &response);
    rpc_send_encoded(rpc, &message, more);
    rope_free(&message);
}

/* Only a stream's first chunk has a status. */
static bool end_if_refused(struct rpc *rpc, const struct reply *reply) {
    struct failure failure;
    bool refused = !rpc->filter.streaming && rpc_failure_of(reply, &failure);
    if (refused)
        rpc_end(rpc, reply, &failure);
    return refused;
}

void predictions_encode_chunk(struct rpc *rpc, const struct reply *reply) {
    if (!end_if_refused(rpc, reply))
        send_response(rpc, reply->body, reply->body_owner, NULL, reply->more);
}

void predictions_encode_whole(struct rpc *rpc, const struct reply *reply) {
    struct request *request = rpc->call.request;
    if (end_if_refused(rpc, reply))
        return;
    if (!rpc->filter.streaming && !reply->more) {
        send_response(rpc, reply->body, reply->body_owner, NULL, false);
        return;
    }
    /* The request's own body has been decoded, so its buffer is free to gather the chunks. */
    if (request->body.len + reply->body.len > (uint64_t)rpc->call.api->config->max_response_size) {
        rpc_end(rpc, reply,
                &(struct failure){
                    .code = ERROR_OUT_OF_MEMORY,
                    .message = STR("The answer's chunks exceed max_response_size together; use "
                                   "StreamPredictions.")});
        return;
    }
    buf_add(&request->body, reply->body);
    request_charge(request, reply->body.len);
    if (!reply->more)
        send_response(rpc, buf_str(&request->body), NULL, NULL, false);
}

void predictions_send_failure(struct rpc *rpc, const struct failure *failure) {
    struct rpc_status described = rpc_status_of(rpc, failure);
    TYPE(ErrorInfo) info = CONSTANT(ERROR_INFO__INIT);
    info.reason = described.tag;
    struct buf packed = {0};
    rpc_pack(&packed, &info);
    Google__Protobuf__Any detail = GOOGLE__PROTOBUF__ANY__INIT;
    detail.type_url = "type.googleapis.com/google.rpc.ErrorInfo";
    detail.value = (ProtobufCBinaryData){packed.len, (uint8_t *)packed.ptr};

    struct buf text = {0};
    text_add_utf8(&text, (struct str){failure->message.ptr,
                                      min_u64(failure->message.len, FAILURE_TEXT_BYTES_MAX)});
    TYPE(Status) status = CONSTANT(STATUS__INIT);
    status.code = (int32_t)described.code;
    status.message = buf_cstr(&text);
    status.n_details = 1;
    status.details = (Google__Protobuf__Any *[]){&detail};
    send_response(rpc, STR_NONE, NULL, &status, false);
    buf_free(&text);
    buf_free(&packed);
    free(described.tag);
}
