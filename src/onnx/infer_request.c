#include "onnx/infer_request.h"

#include "base/json_scan.h"
#include "base/mem.h"
#include "base/units.h"
#include "onnx/element.h"

#define LENGTH_HEADER "Inference-Header-Content-Length"
/* Expands to the arguments of "%.*s", to quote at most 80 bytes of a client's text. */
#define SHOWN(view) (int)min_u64((view).len, 80), (view).ptr != NULL ? (view).ptr : ""
#define INVALID(...) (error_set(error, ERROR_BAD_REQUEST, __VA_ARGS__), false)

/* The members of an input. An output has only the first two. */
enum {
    NAME,
    PARAMETERS,
    DATATYPE,
    SHAPE,
    DATA,
    MEMBER_COUNT,
};

static const char *const member_names[] = {"name", "parameters", "datatype", "shape", "data"};

static bool find_parameter(struct str parameters, const char *name, struct str *value,
                           struct error *error) {
    json_scan_members(parameters, &name, value, 1);
    return parameters.ptr == NULL || json_scan_starts(parameters, '{') ||
           INVALID("\"parameters\" must be an object");
}

/* Leaves `*flag` as it is if the parameter is missing. */
static bool read_flag(struct str parameters, const char *name, bool *flag, struct error *error) {
    struct str value;
    if (!find_parameter(parameters, name, &value, error))
        return false;
    if (value.ptr == NULL)
        return true;
    *flag = str_is(value, "true");
    return *flag || str_is(value, "false") ||
           INVALID("the parameter %s must be true or false", name);
}

static bool refuse_shared_memory(struct str parameters, struct error *error) {
    static const char *const names[] = {"shared_memory_region", "shared_memory_byte_size",
                                        "shared_memory_offset"};
    struct str values[COUNT_OF(names)];
    json_scan_members(parameters, names, values, COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (values[i].ptr != NULL)
            return INVALID("the parameter %s is not supported; tensors must travel in the message",
                           names[i]);
    }
    return true;
}

static bool read_classes(struct str parameters, const struct port *port, size_t *classes,
                         struct error *error) {
    struct str value;
    int64_t count = 0;
    if (!find_parameter(parameters, "classification", &value, error))
        return false;
    if (value.ptr != NULL && (!str_to_int(value, &count) || count < 0))
        return INVALID("the parameter classification must be a number of classes");
    *classes = (size_t)count;
    return count == 0 || port->type->kind != TENSOR_BYTES ||
           INVALID("the parameter classification needs numbers, not BYTES");
}

static bool find_port(const struct ports *ports, const char *kind, struct str name, size_t *index,
                      struct error *error) {
    struct buf text = {0};
    bool is_named = json_scan_string(name, &text);
    *index = ports_find(ports, buf_str(&text));
    bool found = is_named && *index < ports->count;
    if (!is_named) {
        error_set(error, ERROR_BAD_REQUEST, "each %s must be an object with a \"name\"", kind);
    } else if (!found) {
        struct buf known = {0};
        for (size_t i = 0; i < ports->count; i++)
            buf_format(&known, "%s'%s'", i > 0 ? ", " : "", ports->items[i].name);
        error_set(error, ERROR_BAD_REQUEST, "there is no %s '%.*s'; the model has %s", kind,
                  SHOWN(buf_str(&text)), ports->count > 0 ? buf_cstr(&known) : "none");
        buf_free(&known);
    }
    buf_free(&text);
    return found;
}

static bool read_type(struct str text, const struct port *port, struct error *error) {
    struct buf name = {0};
    bool fits = json_scan_string(text, &name) && str_is(buf_str(&name), port->type->name);
    buf_free(&name);
    if (text.ptr == NULL)
        return INVALID("it has no \"datatype\"");
    return fits ||
           INVALID("its datatype is %.*s, but the model takes %s", SHOWN(text), port->type->name);
}

static bool read_shape(struct str text, const struct port *port, struct shape *shape,
                       struct error *error) {
    if (!json_scan_starts(text, '['))
        return INVALID("its \"shape\" must be a list");
    for (struct str rest = json_scan_enter(text), size; json_scan_next(&rest, &size);
         shape->rank++) {
        if (shape->rank == TENSOR_DIMENSIONS_MAX)
            return INVALID("its shape has more than %d dimensions", TENSOR_DIMENSIONS_MAX);
        if (!str_to_int(size, &shape->sizes[shape->rank]) || shape->sizes[shape->rank] < 0)
            return INVALID("its shape holds %.*s, which is not a size", SHOWN(size));
    }
    bool fits = port->shape.rank == 0 || port->shape.rank == shape->rank;
    for (size_t i = 0; fits && i < port->shape.rank; i++)
        fits = port->shape.sizes[i] < 0 || port->shape.sizes[i] == shape->sizes[i];
    if (fits)
        return true;
    struct buf wanted = {0};
    shape_format(&wanted, &port->shape);
    error_set(error, ERROR_BAD_REQUEST, "its shape is %.*s, but the model takes %s", SHOWN(text),
              buf_cstr(&wanted));
    buf_free(&wanted);
    return false;
}

static bool add_element(struct value *value, struct str text, size_t *count, struct error *error) {
    if (!element_parse(value->type, text, &value->raw))
        return INVALID("element %zu is %.*s, which does not fit %s", *count, SHOWN(text),
                       value->type->name);
    ++*count;
    return true;
}

/* Reads the JSON list for dimension `axis`. The outermost list may instead be flat, and hold all
 * the elements. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool read_list(struct value *value, struct str list, size_t axis, size_t *count,
                      struct error *error) {
    const struct shape *shape = &value->shape;
    bool is_flat = axis == 0 && !json_scan_starts(str_trim(json_scan_enter(list)), '[');
    bool holds_lists = !is_flat && axis + 1 < shape->rank;
    int64_t len = 0;
    for (struct str rest = json_scan_enter(list), item; json_scan_next(&rest, &item); len++) {
        if (json_scan_starts(item, '[') != holds_lists)
            return INVALID("its data is neither flat nor nested as its shape says");
        if (holds_lists ? !read_list(value, item, axis + 1, count, error)
                        : !add_element(value, item, count, error))
            return false;
    }
    return is_flat || len == shape->sizes[axis] ||
           INVALID("its data is neither flat nor nested as its shape says");
}

/* `*tail` is what is left of the raw bytes, or absent in plain JSON. */
static bool read_binary(struct value *value, struct str size_text, struct str *tail, size_t *count,
                        struct error *error) {
    int64_t size = 0;
    if (tail->ptr == NULL)
        return INVALID("binary data needs the header " LENGTH_HEADER);
    if (!str_to_int(size_text, &size) || size < 0 || (size_t)size > tail->len)
        return INVALID("its binary_data_size is %.*s, but %zu bytes are left", SHOWN(size_text),
                       tail->len);
    struct str raw = {tail->ptr, (size_t)size};
    *tail = str_skip(*tail, raw.len);
    if (!tensor_count_elements(value->type, raw, count))
        return INVALID("its binary data ends in the middle of an element");
    buf_add(&value->raw, raw); /* Copying also aligns the elements. */
    for (size_t i = 0; value->type->kind == TENSOR_BOOL && i < raw.len; i++)
        value->raw.ptr[i] = (char)(raw.ptr[i] != 0);
    return true;
}

static bool read_input(struct value *value, const struct port *port, const struct str *members,
                       struct str *tail, struct error *error) {
    if (value->type != NULL)
        return INVALID("it is given twice");
    value->type = port->type;
    struct str size;
    size_t wanted = 0;
    if (!refuse_shared_memory(members[PARAMETERS], error) ||
        !read_type(members[DATATYPE], port, error) ||
        !read_shape(members[SHAPE], port, &value->shape, error) ||
        !find_parameter(members[PARAMETERS], "binary_data_size", &size, error))
        return false;
    if (!shape_count(&value->shape, &wanted))
        return INVALID("its shape is too large");
    struct str data = members[DATA];
    if (size.ptr != NULL && data.ptr != NULL)
        return INVALID("it has both \"data\" and binary data");
    if (size.ptr == NULL && data.ptr == NULL)
        return INVALID("it has no \"data\"");
    size_t count = 0;
    bool ok = size.ptr != NULL              ? read_binary(value, size, tail, &count, error)
              : json_scan_starts(data, '[') ? read_list(value, data, 0, &count, error)
                                            : add_element(value, data, &count, error);
    return ok && (count == wanted || INVALID("its shape %.*s needs %zu elements, but it has %zu",
                                             SHOWN(members[SHAPE]), wanted, count));
}

static bool read_inputs(struct infer_request *request, struct str list, struct str tail,
                        struct error *error) {
    const struct ports *ports = &request->signature->inputs;
    if (!json_scan_starts(list, '['))
        return INVALID("\"inputs\" must be a list");
    for (struct str rest = json_scan_enter(list), item; json_scan_next(&rest, &item);) {
        struct str members[MEMBER_COUNT];
        json_scan_members(item, member_names, members, MEMBER_COUNT);
        size_t index = 0;
        if (!find_port(ports, "input", members[NAME], &index, error))
            return false;
        if (!read_input(&request->inputs[index], &ports->items[index], members, &tail, error))
            return INVALID("input '%s': %s", ports->items[index].name, error->message);
    }
    for (size_t i = 0; i < ports->count; i++) {
        if (request->inputs[i].type == NULL)
            return INVALID("input '%s' is missing", ports->items[i].name);
    }
    return tail.len == 0 || INVALID("the body's last %zu bytes belong to no input", tail.len);
}

static void ask(struct infer_request *request, struct asked_output output) {
    if (!request->wanted[output.port])
        request->asked[request->asked_count++] = output;
    request->wanted[output.port] = true;
}

static bool read_outputs(struct infer_request *request, struct str list, bool binary,
                         struct error *error) {
    const struct ports *ports = &request->signature->outputs;
    if (list.ptr == NULL)
        list = STR("[]");
    if (!json_scan_starts(list, '['))
        return INVALID("\"outputs\" must be a list");
    for (struct str rest = json_scan_enter(list), item; json_scan_next(&rest, &item);) {
        struct str members[PARAMETERS + 1];
        json_scan_members(item, member_names, members, COUNT_OF(members));
        struct asked_output output = {.binary = binary};
        if (!find_port(ports, "output", members[NAME], &output.port, error))
            return false;
        if (!read_flag(members[PARAMETERS], "binary_data", &output.binary, error) ||
            !refuse_shared_memory(members[PARAMETERS], error) ||
            !read_classes(members[PARAMETERS], &ports->items[output.port], &output.classes, error))
            return INVALID("output '%s': %s", ports->items[output.port].name, error->message);
        ask(request, output);
    }
    bool wants_all = request->asked_count == 0;
    for (size_t i = 0; wants_all && i < ports->count; i++)
        ask(request, (struct asked_output){.port = i, .binary = binary});
    return true;
}

bool infer_request_parse(struct infer_request *request, const struct signature *signature,
                         struct str body, struct str json_length, struct error *error) {
    *request = (struct infer_request){
        .signature = signature,
        .inputs = values_new(signature->inputs.count),
        .wanted = mem_zeroed(signature->outputs.count * sizeof *request->wanted),
        .asked = mem_zeroed(signature->outputs.count * sizeof *request->asked),
    };
    if (body.len == 0)
        return INVALID("the body must be JSON, and not empty or a form");
    struct str tail = STR_NONE;
    if (json_length.ptr != NULL) {
        int64_t len = 0;
        if (!str_to_int(str_trim(json_length), &len) || len < 0 || (size_t)len > body.len)
            return INVALID(LENGTH_HEADER " must be from 0 to %zu, not '%.*s'", body.len,
                           SHOWN(json_length));
        tail = str_skip(body, (size_t)len);
        body.len = (size_t)len;
    }
    body = str_skip(body, str_starts(body, "\xEF\xBB\xBF") ? 3 : 0);
    size_t offset = 0;
    if (!json_scan_check(body, &offset))
        return INVALID("the body is not JSON, or is nested more than %d deep, at byte %zu",
                       JSON_SCAN_DEPTH_MAX, offset);
    body = str_trim(body);
    if (!json_scan_starts(body, '{'))
        return INVALID("the body is not a JSON object");

    struct str top[4];
    json_scan_members(body, (const char *[]){"id", "parameters", "inputs", "outputs"}, top, 4);
    if (top[0].ptr != NULL && !json_scan_string(top[0], &request->id))
        return INVALID("\"id\" must be a string");
    bool binary = false;
    return read_flag(top[1], "binary_data_output", &binary, error) &&
           read_inputs(request, top[2], tail, error) &&
           read_outputs(request, top[3], binary, error);
}

void infer_request_free(struct infer_request *request) {
    values_free(request->inputs, request->signature->inputs.count);
    buf_free(&request->id);
    free(request->wanted);
    free(request->asked);
}
