#include "onnx/response.h"

#include "base/text.h"
#include "onnx/classes.h"
#include "onnx/element.h"

/* Leaves the object open. */
static void begin_tensor(struct buf *out, size_t index, const char *name,
                         const struct tensor_type *type, const struct shape *shape) {
    buf_add(out, index > 0 ? STR(",{\"name\":") : STR("{\"name\":"));
    text_add_json(out, str_of(name));
    buf_format(out, ",\"datatype\":\"%s\",\"shape\":", type->name);
    shape_format(out, shape);
}

static bool add_data(struct buf *out, const struct value *value) {
    buf_add(out, STR(",\"data\":["));
    for (struct str rest = buf_str(&value->raw); rest.len > 0;) {
        if (!element_format(value->type, &rest, out))
            return false;
        if (rest.len > 0)
            buf_add_char(out, ',');
    }
    buf_add_char(out, ']');
    return true;
}

/* `classified` has a value for each output that was asked for, which is used only for classes. */
static const struct value *value_to_send(const struct infer_request *request, size_t index,
                                         const struct value *outputs,
                                         const struct value *classified) {
    struct asked_output asked = request->asked[index];
    return asked.classes > 0 ? &classified[index] : &outputs[asked.port];
}

static bool add_response(const struct infer_request *request, const struct value *outputs,
                         const struct value *classified, const char *model_name,
                         struct str request_id, struct buf *body, size_t *json_len,
                         struct error *error) {
    buf_add(body, STR("{\"id\":"));
    text_add_json(body, request->id.len > 0 ? buf_str(&request->id) : request_id);
    buf_add(body, STR(",\"model_name\":"));
    text_add_json(body, str_of(model_name));
    buf_add(body, STR(",\"outputs\":["));
    bool any_binary = false;
    for (size_t i = 0; i < request->asked_count; i++) {
        struct asked_output asked = request->asked[i];
        const struct port *port = &request->signature->outputs.items[asked.port];
        const struct value *value = value_to_send(request, i, outputs, classified);
        begin_tensor(body, i, port->name, asked.classes > 0 ? value->type : port->type,
                     &value->shape);
        any_binary = any_binary || asked.binary;
        if (asked.binary)
            buf_format(body, ",\"parameters\":{\"binary_data_size\":%zu}", value->raw.len);
        else if (!add_data(body, value))
            return error_set(
                error, ERROR_BAD_REQUEST,
                "output '%s': JSON cannot hold bytes that are not UTF-8; ask for binary_data",
                port->name);
        buf_add_char(body, '}');
    }
    buf_add(body, STR("]}"));
    *json_len = any_binary ? body->len : 0;
    for (size_t i = 0; i < request->asked_count; i++) {
        if (request->asked[i].binary)
            buf_add(body, buf_str(&value_to_send(request, i, outputs, classified)->raw));
    }
    return true;
}

bool response_write(const struct infer_request *request, const struct value *outputs,
                    const char *model_name, struct str request_id, struct buf *body,
                    size_t *json_len, struct error *error) {
    struct value *classified = values_new(request->asked_count);
    for (size_t i = 0; i < request->asked_count; i++) {
        struct asked_output asked = request->asked[i];
        if (asked.classes > 0)
            classes_of(&outputs[asked.port], asked.classes, &classified[i]);
    }
    bool ok =
        add_response(request, outputs, classified, model_name, request_id, body, json_len, error);
    values_free(classified, request->asked_count);
    return ok;
}

static void describe_ports(const struct ports *ports, struct buf *out) {
    for (size_t i = 0; i < ports->count; i++) {
        begin_tensor(out, i, ports->items[i].name, ports->items[i].type, &ports->items[i].shape);
        buf_add_char(out, '}');
    }
}

void response_describe(const struct signature *signature, struct buf *out) {
    buf_add(out, STR("{\"platform\":\"onnx_onnxv1\",\"inputs\":["));
    describe_ports(&signature->inputs, out);
    buf_add(out, STR("],\"outputs\":["));
    describe_ports(&signature->outputs, out);
    buf_add(out, STR("]}"));
}
