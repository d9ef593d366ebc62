/* The Open Inference Protocol's service, except ModelInfer, which is in infer.c. Each method calls
 * the function of its HTTP route. */
#include "rpc/methods.h"

#include <open_inference.pb-c.h>

bool oip_live(struct rpc *rpc, struct error *error) {
    return status_live(&rpc->call, error);
}

bool oip_ready(struct rpc *rpc, struct error *error) {
    return status_ready(&rpc->call, error);
}

/* Runs `route` for the model that the message names in `field`. */
static bool ask_about_model(struct rpc *rpc, route_fn *route, const char *field,
                            struct error *error) {
    if (rpc->call.model.len == 0)
        return error_set(error, ERROR_BAD_REQUEST, "Parameter %s is required.", field);
    /* For these methods TorchServe answers NOT_FOUND, not INTERNAL. */
    if (rpc->style == RPC_PREDICTION)
        rpc->style = RPC_MANAGEMENT;
    triton_resolve_version(&rpc->call);
    return route(&rpc->call, error);
}

bool oip_model_ready(struct rpc *rpc, struct error *error) {
    const Inference__ModelReadyRequest *message = rpc->message;
    rpc_name_model(rpc, message->name, message->version);
    return ask_about_model(rpc, status_model_ready, "name", error);
}

/* The responses to ServerLive, ServerReady and ModelReady have the same encoding. */
void oip_encode_flag(struct rpc *rpc, const struct reply *reply) {
    Inference__ServerReadyResponse response = INFERENCE__SERVER_READY_RESPONSE__INIT;
    response.ready = reply->status == 200;
    rpc_send(rpc, &response, false);
}

bool oip_server(struct rpc *rpc, struct error *error) {
    return metadata_server(&rpc->call, error);
}

void oip_encode_server(struct rpc *rpc, const struct reply *reply) {
    rpc_send_json(rpc, &inference__server_metadata_response__descriptor, NULL, reply);
}

bool oip_model(struct rpc *rpc, struct error *error) {
    const Inference__ModelMetadataRequest *message = rpc->message;
    rpc_name_model(rpc, message->name, message->version);
    return ask_about_model(rpc, metadata_model, "model_name", error);
}

void oip_encode_model(struct rpc *rpc, const struct reply *reply) {
    rpc_send_json(rpc, &inference__model_metadata_response__descriptor, NULL, reply);
}

bool oip_config(struct rpc *rpc, struct error *error) {
    const Inference__ModelConfigRequest *message = rpc->message;
    rpc_name_model(rpc, message->name, message->version);
    return ask_about_model(rpc, triton_config, "name", error);
}

void oip_encode_config(struct rpc *rpc, const struct reply *reply) {
    rpc_send_json(rpc, &inference__model_config_response__descriptor, "config", reply);
}

bool oip_statistics(struct rpc *rpc, struct error *error) {
    const Inference__ModelStatisticsRequest *message = rpc->message;
    rpc_name_model(rpc, message->name, message->version);
    triton_resolve_version(&rpc->call);
    return triton_statistics(&rpc->call, error);
}

void oip_encode_statistics(struct rpc *rpc, const struct reply *reply) {
    rpc_send_json(rpc, &inference__model_statistics_response__descriptor, NULL, reply);
}

bool oip_index(struct rpc *rpc, struct error *error) {
    const Inference__RepositoryIndexRequest *message = rpc->message;
    return repository_list(&rpc->call, message->ready, error);
}

void oip_encode_index(struct rpc *rpc, const struct reply *reply) {
    rpc_send_json(rpc, &inference__repository_index_response__descriptor, "models", reply);
}

/* KServe's messages have the model's name where Triton's have the repository's. */
static void name_model(struct rpc *rpc, const char *model_name, const char *repository_name) {
    rpc_name_model(rpc, model_name[0] != '\0' ? model_name : repository_name, "");
}

bool oip_load(struct rpc *rpc, struct error *error) {
    const Inference__RepositoryModelLoadRequest *message = rpc->message;
    name_model(rpc, message->model_name, message->repository_name);
    return repository_load_with(&rpc->call, message->n_parameters, error);
}

bool oip_unload(struct rpc *rpc, struct error *error) {
    const Inference__RepositoryModelUnloadRequest *message = rpc->message;
    name_model(rpc, message->model_name, message->repository_name);
    return repository_unload(&rpc->call, error);
}

/* The responses to a load and to an unload have the same encoding. */
void oip_encode_done(struct rpc *rpc, const struct reply *reply) {
    (void)reply;
    Inference__RepositoryModelLoadResponse response =
        INFERENCE__REPOSITORY_MODEL_LOAD_RESPONSE__INIT;
    response.model_name = rpc_text(rpc, rpc->call.model);
    response.is_loaded = true;
    rpc_send(rpc, &response, false);
}
