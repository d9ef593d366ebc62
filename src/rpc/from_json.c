/* Turns a route's JSON into the gRPC message that has the same fields. */
#include "rpc/methods.h"

static size_t size_of(const ProtobufCFieldDescriptor *field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        return sizeof(int64_t);
    default:
        CHECK(field->type == PROTOBUF_C_TYPE_INT32 || field->type == PROTOBUF_C_TYPE_ENUM);
        return sizeof(int32_t);
    }
}

static void *message_of(struct arena *arena, const ProtobufCMessageDescriptor *type,
                        const json_t *json);

/* The recursion is as deep as the message types are nested. */
// NOLINTNEXTLINE(misc-no-recursion)
static void set_value(struct arena *arena, const ProtobufCFieldDescriptor *field,
                      const json_t *value, void *place) {
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        *(const char **)place = json_string_value(value);
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        *(void **)place = message_of(arena, field->descriptor, value);
    } else if (field->type == PROTOBUF_C_TYPE_ENUM) {
        const ProtobufCEnumValue *named = protobuf_c_enum_descriptor_get_value_by_name(
            field->descriptor, json_string_value(value));
        *(int32_t *)place = named != NULL ? named->value : 0;
    } else if (size_of(field) == sizeof(int32_t)) {
        *(int32_t *)place = (int32_t)json_integer_value(value);
    } else {
        *(int64_t *)place = json_integer_value(value);
    }
}

// NOLINTNEXTLINE(misc-no-recursion)
static void *message_of(struct arena *arena, const ProtobufCMessageDescriptor *type,
                        const json_t *json) {
    char *message = arena_alloc(arena, type->sizeof_message);
    protobuf_c_message_init(type, message);
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        const json_t *value = json_object_get(json, field->name);
        if (value != NULL && field->label != PROTOBUF_C_LABEL_REPEATED)
            set_value(arena, field, value, message + field->offset);
        size_t count = json_array_size(value);
        if (count == 0)
            continue;
        char *values = arena_alloc(arena, count * size_of(field));
        for (size_t at = 0; at < count; at++)
            set_value(arena, field, json_array_get(value, at), values + at * size_of(field));
        memcpy(message + field->offset, &values, sizeof values);
        memcpy(message + field->quantifier_offset, &count, sizeof count);
    }
    return message;
}

void rpc_send_json(struct rpc *rpc, const ProtobufCMessageDescriptor *type, const char *field,
                   const struct reply *reply) {
    json_t *json = rpc_parse_json(reply);
    if (field != NULL)
        json = json_pack("{so}", field, json);
    rpc_send(rpc, message_of(&rpc->call.request->arena, type, json), false);
    json_decref(json);
}
