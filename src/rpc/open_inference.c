/* The Open Inference Protocol's service, except ModelInfer, which is in infer.c. Each method calls
 * the function of its HTTP route. */
#include "rpc/methods.h"

#include <open_inference.pb-c.h>

typedef Inference__ModelMetadataResponse__TensorMetadata tensor_metadata;
typedef Inference__RepositoryIndexResponse__ModelIndex index_entry;

static void *allocate(struct rpc *rpc, size_t count, size_t size) {
    return arena_alloc(&rpc->call.request->arena, count * size);
}

static char **texts_of(struct rpc *rpc, const json_t *list, size_t *count) {
    *count = json_array_size(list);
    char **texts = allocate(rpc, *count, sizeof *texts);
    for (size_t i = 0; i < *count; i++)
        texts[i] = (char *)json_string_value(json_array_get(list, i));
    return texts;
}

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
    json_t *server = rpc_parse_json(reply);
    Inference__ServerMetadataResponse response = INFERENCE__SERVER_METADATA_RESPONSE__INIT;
    response.name = rpc_json_text(server, "name");
    response.version = rpc_json_text(server, "version");
    response.extensions =
        texts_of(rpc, json_object_get(server, "extensions"), &response.n_extensions);
    rpc_send(rpc, &response, false);
    json_decref(server);
}

bool oip_model(struct rpc *rpc, struct error *error) {
    const Inference__ModelMetadataRequest *message = rpc->message;
    rpc_name_model(rpc, message->name, message->version);
    return ask_about_model(rpc, metadata_model, "model_name", error);
}

static tensor_metadata **tensors_of(struct rpc *rpc, const json_t *list, size_t *count) {
    *count = json_array_size(list);
    tensor_metadata **tensors = allocate(rpc, *count, sizeof *tensors);
    for (size_t i = 0; i < *count; i++) {
        const json_t *described = json_array_get(list, i);
        const json_t *shape = json_object_get(described, "shape");
        tensor_metadata *tensor = tensors[i] = allocate(rpc, 1, sizeof *tensor);
        inference__model_metadata_response__tensor_metadata__init(tensor);
        tensor->name = rpc_json_text(described, "name");
        tensor->datatype = rpc_json_text(described, "datatype");
        tensor->n_shape = json_array_size(shape);
        tensor->shape = allocate(rpc, tensor->n_shape, sizeof *tensor->shape);
        for (size_t axis = 0; axis < tensor->n_shape; axis++)
            tensor->shape[axis] = json_integer_value(json_array_get(shape, axis));
    }
    return tensors;
}

void oip_encode_model(struct rpc *rpc, const struct reply *reply) {
    json_t *model = rpc_parse_json(reply);
    Inference__ModelMetadataResponse response = INFERENCE__MODEL_METADATA_RESPONSE__INIT;
    response.name = rpc_json_text(model, "name");
    response.platform = rpc_json_text(model, "platform");
    response.versions = texts_of(rpc, json_object_get(model, "versions"), &response.n_versions);
    response.inputs = tensors_of(rpc, json_object_get(model, "inputs"), &response.n_inputs);
    response.outputs = tensors_of(rpc, json_object_get(model, "outputs"), &response.n_outputs);
    rpc_send(rpc, &response, false);
    json_decref(model);
}

bool oip_index(struct rpc *rpc, struct error *error) {
    const Inference__RepositoryIndexRequest *message = rpc->message;
    return repository_list(&rpc->call, message->ready, error);
}

void oip_encode_index(struct rpc *rpc, const struct reply *reply) {
    json_t *index = rpc_parse_json(reply);
    Inference__RepositoryIndexResponse response = INFERENCE__REPOSITORY_INDEX_RESPONSE__INIT;
    response.n_models = json_array_size(index);
    response.models = allocate(rpc, response.n_models, sizeof *response.models);
    for (size_t i = 0; i < response.n_models; i++) {
        const json_t *described = json_array_get(index, i);
        index_entry *entry = response.models[i] = allocate(rpc, 1, sizeof *entry);
        inference__repository_index_response__model_index__init(entry);
        entry->name = rpc_json_text(described, "name");
        entry->version = rpc_json_text(described, "version");
        entry->state = rpc_json_text(described, "state");
        entry->reason = rpc_json_text(described, "reason");
    }
    rpc_send(rpc, &response, false);
    json_decref(index);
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
