#include "rpc/methods.h"

#include <google/protobuf/empty.pb-c.h>
#include <health.pb-c.h>
#include <inference.pb-c.h>
#include <management.pb-c.h>
#include <open_inference.pb-c.h>
#include <reflection.pb-c.h>

#define INFERENCE SURFACE_GRPC_INFERENCE
#define MANAGEMENT SURFACE_GRPC_MANAGEMENT
#define BOTH (INFERENCE | MANAGEMENT)
#define PROBE RPC_WHILE_STOPPING

#define PREDICTIONS "org.pytorch.serve.grpc.inference.InferenceAPIsService"
#define PREDICTION &org__pytorch__serve__grpc__inference__predictions_request__descriptor
#define MODELS "org.pytorch.serve.grpc.management.ManagementAPIsService"
#define OF_MODELS(name) &org__pytorch__serve__grpc__management__##name##_request__descriptor
#define OIP "inference.GRPCInferenceService"
#define TORCHSERVE_OIP "org.pytorch.serve.grpc.openinference.GRPCInferenceService"
#define OF_OIP(name) &inference__##name##_request__descriptor
#define HEALTH &grpc__health__v1__health_check_request__descriptor
#define REFLECTION &grpc__reflection__v1__server_reflection_request__descriptor

// clang-format off
const struct rpc_method rpc_methods[] = {
    {PREDICTIONS, "Predictions", PREDICTION, predictions_start, predictions_encode_whole, INFERENCE, KEY_INFERENCE, RPC_PREDICTION},
    {PREDICTIONS, "StreamPredictions", PREDICTION, predictions_start, predictions_encode_chunk, INFERENCE, KEY_INFERENCE, RPC_PREDICTION},
    {PREDICTIONS, "StreamPredictions2", PREDICTION, predictions_start_in_sequence, predictions_encode_chunk, INFERENCE, KEY_INFERENCE, RPC_IN_STREAM, RPC_DUPLEX},
    {PREDICTIONS, "Ping", &google__protobuf__empty__descriptor, predictions_ping, predictions_encode_ping, INFERENCE, KEY_NONE, RPC_PREDICTION, PROBE},

    {OIP, "ModelInfer", OF_OIP(model_infer), infer_start, infer_encode, INFERENCE, KEY_INFERENCE},
    {OIP, "ServerLive", OF_OIP(server_live), oip_live, oip_encode_flag, BOTH, KEY_NONE, RPC_STANDARD, PROBE},
    {OIP, "ServerReady", OF_OIP(server_ready), oip_ready, oip_encode_flag, BOTH, KEY_NONE, RPC_STANDARD, PROBE},
    {OIP, "ServerMetadata", OF_OIP(server_metadata), oip_server, oip_encode_server, INFERENCE, KEY_INFERENCE},
    {OIP, "ModelReady", OF_OIP(model_ready), oip_model_ready, oip_encode_flag, INFERENCE, KEY_INFERENCE},
    {OIP, "ModelMetadata", OF_OIP(model_metadata), oip_model, oip_encode_model, INFERENCE, KEY_INFERENCE},
    {OIP, "ModelConfig", OF_OIP(model_config), oip_config, oip_encode_config, INFERENCE, KEY_INFERENCE},
    {OIP, "ModelStatistics", OF_OIP(model_statistics), oip_statistics, oip_encode_statistics, INFERENCE, KEY_INFERENCE},
    {OIP, "RepositoryIndex", OF_OIP(repository_index), oip_index, oip_encode_index, BOTH, KEY_MANAGEMENT},
    {OIP, "RepositoryModelLoad", OF_OIP(repository_model_load), oip_load, oip_encode_done, BOTH, KEY_MANAGEMENT, RPC_STANDARD, RPC_MODEL_API},
    {OIP, "RepositoryModelUnload", OF_OIP(repository_model_unload), oip_unload, oip_encode_done, BOTH, KEY_MANAGEMENT, RPC_STANDARD, RPC_MODEL_API},

    {TORCHSERVE_OIP, "ModelInfer", OF_OIP(model_infer), infer_start, infer_encode, INFERENCE, KEY_INFERENCE, RPC_PREDICTION},
    {TORCHSERVE_OIP, "ServerLive", OF_OIP(server_live), oip_live, oip_encode_flag, INFERENCE, KEY_NONE, RPC_PREDICTION, PROBE},
    {TORCHSERVE_OIP, "ServerReady", OF_OIP(server_ready), oip_ready, oip_encode_flag, INFERENCE, KEY_NONE, RPC_PREDICTION, PROBE},
    {TORCHSERVE_OIP, "ServerMetadata", OF_OIP(server_metadata), oip_server, oip_encode_server, INFERENCE, KEY_INFERENCE, RPC_PREDICTION},
    {TORCHSERVE_OIP, "ModelReady", OF_OIP(model_ready), oip_model_ready, oip_encode_flag, INFERENCE, KEY_INFERENCE, RPC_PREDICTION},
    {TORCHSERVE_OIP, "ModelMetadata", OF_OIP(model_metadata), oip_model, oip_encode_model, INFERENCE, KEY_INFERENCE, RPC_PREDICTION},

    {MODELS, "DescribeModel", OF_MODELS(describe_model), models_describe, models_encode_json, MANAGEMENT, KEY_MANAGEMENT, RPC_MANAGEMENT},
    {MODELS, "ListModels", OF_MODELS(list_models), models_list, models_encode_json, MANAGEMENT, KEY_MANAGEMENT, RPC_MANAGEMENT},
    {MODELS, "RegisterModel", OF_MODELS(register_model), models_register, models_encode_sentence, MANAGEMENT, KEY_MANAGEMENT, RPC_MANAGEMENT, RPC_MODEL_API},
    {MODELS, "ScaleWorker", OF_MODELS(scale_worker), models_scale, models_encode_sentence, MANAGEMENT, KEY_MANAGEMENT, RPC_MANAGEMENT},
    {MODELS, "SetDefault", OF_MODELS(set_default), models_set_default, models_encode_sentence, MANAGEMENT, KEY_MANAGEMENT, RPC_MANAGEMENT},
    {MODELS, "UnregisterModel", OF_MODELS(unregister_model), models_unregister, models_encode_sentence, MANAGEMENT, KEY_MANAGEMENT, RPC_MANAGEMENT, RPC_MODEL_API},

    {"grpc.health.v1.Health", "Check", HEALTH, health_check, NULL, BOTH, KEY_NONE, RPC_STANDARD, PROBE},
    {"grpc.health.v1.Health", "Watch", HEALTH, health_watch, NULL, BOTH, KEY_NONE, RPC_STANDARD, PROBE},
    {"grpc.reflection.v1.ServerReflection", "ServerReflectionInfo", REFLECTION, reflection_answer, NULL, BOTH, KEY_NONE, RPC_STANDARD, PROBE | RPC_DUPLEX},
    {"grpc.reflection.v1alpha.ServerReflection", "ServerReflectionInfo", REFLECTION, reflection_answer, NULL, BOTH, KEY_NONE, RPC_STANDARD, PROBE | RPC_DUPLEX},
};
// clang-format on

const size_t rpc_methods_count = COUNT_OF(rpc_methods);
