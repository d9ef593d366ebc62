/* methods: the one table of gRPC methods, and what the services share. */
#pragma once

#include "api/routes.h"
#include "request/grpc_code.h"

#include <protobuf-c/protobuf-c.h>

/* One gRPC request, and the filter that encodes its replies. It lives in the request's arena. */
struct rpc {
    struct call call;
    struct reply_filter filter; /* Encodes the route's replies as gRPC messages. */
    const struct rpc_method *method;
    void *message;  /* The decoded request. */
    unsigned style; /* An rpc_style: the method's, unless this request needs another. */
};

/* Starts the method. The contract is that of a route_fn. */
typedef bool rpc_start_fn(struct rpc *rpc, struct error *error);
/* Passes on a reply that is not a failure, through rpc_send or rpc_end. */
typedef void rpc_encode_fn(struct rpc *rpc, const struct reply *reply);

/* How failures are worded. */
enum rpc_style {
    RPC_STANDARD,   /* The usual codes. */
    RPC_PREDICTION, /* TorchServe's inference services, where most failures are INTERNAL. */
    RPC_MANAGEMENT, /* TorchServe's management service. */
    RPC_IN_STREAM,  /* As RPC_PREDICTION, but sent as a message, so that the call stays open. */
};

enum rpc_flag {
    RPC_MODEL_API = 1, /* Needs `enable_model_api`. */
    RPC_WHILE_STOPPING = 2,
    RPC_DUPLEX = 4,
};

struct rpc_method {
    const char *service;
    const char *name;
    const ProtobufCMessageDescriptor *takes;
    rpc_start_fn *start;
    rpc_encode_fn *encode;
    unsigned surfaces;
    unsigned keys;
    enum rpc_style style;
    unsigned flags;
};

/* A service's rows are next to each other. */
extern const struct rpc_method rpc_methods[];
extern const size_t rpc_methods_count;

/* rpc.c */
/* Decodes into the request's arena. NULL if `bytes` is not such a message. */
void *rpc_decode(struct request *request, const ProtobufCMessageDescriptor *type, struct str bytes,
                 struct error *error);
/* Memory in the request's arena that counts against the budget. NULL if that has no room. */
void *rpc_allocate(struct request *request, size_t size, struct error *error);
/* For use in `encode`. `message` is a generated struct. */
void rpc_send(struct rpc *rpc, const void *message, bool more);
/* The same, for a message that is already encoded. */
void rpc_send_encoded(struct rpc *rpc, const struct rope *message, bool more);
/* For use in `encode`: ends the request with `failure`, even if `reply` has more to come. */
void rpc_end(struct rpc *rpc, const struct reply *reply, const struct failure *failure);
/* For use in `start`, in a method with no `encode`: sends a message that needs no translating. */
void rpc_reply(struct request *request, const void *message, bool more);
/* Appends the encoded `message`. */
void rpc_pack(struct buf *out, const void *message);
void rpc_pack_rope(struct rope *out, const void *message);
/* Sets the call's model and version. An empty version is the default. */
void rpc_name_model(struct rpc *rpc, const char *name, const char *version);
/* The JSON of a route's reply, as a new reference. */
json_t *rpc_parse_json(const struct reply *reply);
/* Returns a member's text, or "". It is not const because the generated structs need that, but they
 * never change it. */
char *rpc_json_text(const json_t *object, const char *key);
/* A copy that lives as long as the request. */
char *rpc_text(struct rpc *rpc, struct str text);

/* from_json.c. For use in `encode`: sends a route's JSON reply as a message of `type`, whose fields
 * have the names of its members. If `field` is set, the JSON is the value of that one field. */
void rpc_send_json(struct rpc *rpc, const ProtobufCMessageDescriptor *type, const char *field,
                   const struct reply *reply);

/* failures.c */
struct rpc_status {
    enum grpc_code code;
    char *tag; /* TorchServe's name for the failure, or NULL. The caller frees it. */
};

struct rpc_status rpc_status_of(const struct rpc *rpc, const struct failure *failure);
/* A failure for a reply whose status the handler set. False if that status is a success. */
bool rpc_failure_of(const struct reply *reply, struct failure *failure);

/* predictions.c */
rpc_start_fn predictions_ping, predictions_start, predictions_start_in_sequence;
rpc_encode_fn predictions_encode_ping, predictions_encode_whole, predictions_encode_chunk;
void predictions_send_failure(struct rpc *rpc, const struct failure *failure);
/* models.c */
rpc_start_fn models_describe, models_list, models_register, models_scale, models_set_default,
    models_unregister;
rpc_encode_fn models_encode_json, models_encode_sentence;
/* open_inference.c */
rpc_start_fn oip_live, oip_ready, oip_server, oip_model_ready, oip_model, oip_config,
    oip_statistics, oip_index, oip_load, oip_unload;
rpc_encode_fn oip_encode_flag, oip_encode_server, oip_encode_model, oip_encode_config,
    oip_encode_statistics, oip_encode_index, oip_encode_done;
/* infer.c */
rpc_start_fn infer_start;
rpc_encode_fn infer_encode;
/* health.c and reflection.c */
rpc_start_fn health_check, health_watch, reflection_answer;
