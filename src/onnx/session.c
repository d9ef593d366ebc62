#include "onnx/session.h"

#include "base/mem.h"
#include "base/units.h"
#include "onnx/blame.h"

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

/* Changing the number of threads reloads the model while requests wait. A model that takes longer
 * than this to load keeps the threads that it began with. */
#define REBUILD_NS_MAX (2 * NS_PER_S)
#define REBUILD_INTERVAL_NS (5 * NS_PER_S)

struct session {
    const OrtApi *api;
    const struct load *load;
    char *path;
    OrtEnv *env;
    OrtMemoryInfo *memory;
    OrtAllocator *allocator;
    OrtSession *model;
    struct signature signature;
    bool on_gpu;
    char *gpu_problem;
    int threads;
    uint64_t build_ns;
    uint64_t next_rebuild_ns;
};

static const char *const datatypes[] = {
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL] = "BOOL",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8] = "INT8",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16] = "INT16",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32] = "INT32",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64] = "INT64",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8] = "UINT8",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16] = "UINT16",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32] = "UINT32",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64] = "UINT64",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16] = "FP16",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16] = "BF16",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT] = "FP32",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE] = "FP64",
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING] = "BYTES",
};

static ONNXTensorElementDataType element_type(const struct tensor_type *type) {
    size_t index = 0;
    while (!str_is(str_of(datatypes[index]), type->name))
        index++;
    return (ONNXTensorElementDataType)index;
}

static bool succeeded(const OrtApi *api, OrtStatus *status, struct error *error) {
    if (status == NULL)
        return true;
    const char *message = api->GetErrorMessage(status);
    OrtErrorCode code = api->GetErrorCode(status);
    bool is_operator =
        code == ORT_INVALID_ARGUMENT || code == ORT_FAIL || code == ORT_RUNTIME_EXCEPTION;
    error_set(error, blame_error(is_operator, message), "%.*s", STR_ARG(str_trim(str_of(message))));
    api->ReleaseStatus(status);
    return false;
}

/* Calls a function of the API. Needs `api` and `error` in scope. */
#define ORT(call) succeeded(api, api->call, error)

static bool add_cuda(const OrtApi *api, OrtSessionOptions *options, int gpu, struct error *error) {
    char device[16];
    snprintf(device, sizeof device, "%d", gpu);
    OrtCUDAProviderOptionsV2 *cuda = NULL;
    if (!ORT(CreateCUDAProviderOptions(&cuda)))
        return false;
    bool added = ORT(UpdateCUDAProviderOptions(cuda, (const char *[]){"device_id"},
                                               (const char *[]){device}, 1)) &&
                 ORT(SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda));
    api->ReleaseCUDAProviderOptions(cuda);
    return added;
}

/* On failure, the session keeps the model that it had. */
static bool build(struct session *session, int threads, struct error *error) {
    const OrtApi *api = session->api;
    uint64_t started_ns = uv_hrtime();
    OrtSessionOptions *options = NULL;
    OrtSession *model = NULL;
    /* Between runs, spinning threads would take the cores from decoding and from the server. */
    bool built = ORT(CreateSessionOptions(&options)) &&
                 ORT(SetIntraOpNumThreads(options, threads)) &&
                 ORT(AddSessionConfigEntry(options, "session.force_spinning_stop", "1")) &&
                 (!session->on_gpu || add_cuda(api, options, session->load->gpu, error)) &&
                 ORT(CreateSession(session->env, session->path, options, &model));
    api->ReleaseSessionOptions(options);
    if (!built)
        return false;
    api->ReleaseSession(session->model);
    session->model = model;
    session->threads = threads;
    session->build_ns = uv_hrtime() - started_ns;
    return true;
}

static bool build_on_best_device(struct session *session, struct error *error) {
    session->on_gpu = session->load->gpu >= 0;
    if (session->on_gpu) {
        if (build(session, session->load->threads, error))
            return true;
        session->gpu_problem = mem_format("ONNX Runtime cannot use CUDA: %s", error->message);
        session->on_gpu = false;
    }
    return build(session, session->load->threads, error);
}

/* Leaves `*type` NULL for a tensor that the Open Inference Protocol cannot represent. */
static bool describe(const OrtApi *api, const OrtTensorTypeAndShapeInfo *info,
                     const struct tensor_type **type, struct shape *shape, struct error *error) {
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    if (!ORT(GetTensorElementType(info, &element)) || !ORT(GetDimensionsCount(info, &shape->rank)))
        return false;
    if (element >= COUNT_OF(datatypes) || shape->rank > TENSOR_DIMENSIONS_MAX)
        return true;
    *type = tensor_type_find(str_of(datatypes[element]));
    return ORT(GetDimensions(info, shape->sizes, shape->rank));
}

/* Describes the output of a ZipMap operator as rows by classes, and leaves `port` alone for any
 * other type. scikit-learn's classifiers end in that operator, which makes a map from class to
 * score for each row. The type does not say how many classes there are. */
static bool describe_maps(const OrtApi *api, const OrtTypeInfo *info, struct port *port,
                          struct error *error) {
    const OrtSequenceTypeInfo *sequence = NULL;
    OrtTypeInfo *element = NULL;
    const OrtMapTypeInfo *map = NULL;
    OrtTypeInfo *score = NULL;
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    bool ok = ORT(CastTypeInfoToSequenceTypeInfo(info, &sequence)) &&
              (sequence == NULL || (ORT(GetSequenceElementType(sequence, &element)) &&
                                    ORT(CastTypeInfoToMapTypeInfo(element, &map)))) &&
              (map == NULL || (ORT(GetMapValueType(map, &score)) &&
                               ORT(CastTypeInfoToTensorInfo(score, &tensor)))) &&
              (tensor == NULL || ORT(GetTensorElementType(tensor, &type)));
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
        port->type = tensor_type_find(STR("FP32"));
        port->shape = (struct shape){2, {-1, -1}};
    }
    api->ReleaseTypeInfo(score);
    api->ReleaseTypeInfo(element);
    return ok;
}

static bool read_port(struct session *session, bool is_input, size_t index, struct port *port,
                      struct error *error) {
    const OrtApi *api = session->api;
    char *name = NULL;
    OrtTypeInfo *info = NULL;
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    bool ok = is_input
                  ? ORT(SessionGetInputName(session->model, index, session->allocator, &name)) &&
                        ORT(SessionGetInputTypeInfo(session->model, index, &info))
                  : ORT(SessionGetOutputName(session->model, index, session->allocator, &name)) &&
                        ORT(SessionGetOutputTypeInfo(session->model, index, &info));
    ok = ok && ORT(CastTypeInfoToTensorInfo(info, &tensor)) &&
         (tensor != NULL ? describe(api, tensor, &port->type, &port->shape, error)
                         : is_input || describe_maps(api, info, port, error));
    port->name = mem_strdup(name);
    session->allocator->Free(session->allocator, name);
    api->ReleaseTypeInfo(info);
    return ok;
}

static bool read_ports(struct session *session, bool is_input, struct error *error) {
    const OrtApi *api = session->api;
    struct ports *ports = is_input ? &session->signature.inputs : &session->signature.outputs;
    size_t count = 0;
    bool ok = is_input ? ORT(SessionGetInputCount(session->model, &count))
                       : ORT(SessionGetOutputCount(session->model, &count));
    ports->items = mem_zeroed((count + 1) * sizeof *ports->items);
    for (size_t i = 0; ok && i < count; i++) {
        struct port port = {0};
        ok = read_port(session, is_input, i, &port, error);
        if (ok && port.type != NULL) {
            ports->items[ports->count++] = port;
            continue;
        }
        if (ok && is_input) {
            ok = error_set(error, ERROR_INVALID_MODEL,
                           "The input '%s' is not a tensor of a type that the protocol has",
                           port.name);
        } else if (ok) {
            fprintf(stderr, "Leaving out the output '%s': the protocol has no such type\n",
                    port.name);
            session->signature.hidden_output_count++;
        }
        free(port.name);
    }
    return ok && (is_input || ports->count > 0 ||
                  error_set(error, ERROR_INVALID_MODEL, "None of the model's outputs is a tensor"));
}

struct session *session_new(const OrtApi *api, const struct load *load, struct error *error) {
    struct session *session = mem_zeroed(sizeof *session);
    session->api = api;
    session->load = load;
    session->path = load_manifest_path(load, "serializedFile");
    if (session->path == NULL)
        error_set(error, ERROR_INVALID_MODEL, "The manifest names no serializedFile");
    else if (ORT(CreateEnv(ORT_LOGGING_LEVEL_WARNING, "flambeau", &session->env)) &&
             ORT(DisableTelemetryEvents(session->env)) &&
             ORT(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &session->memory)) &&
             ORT(GetAllocatorWithDefaultOptions(&session->allocator)) &&
             build_on_best_device(session, error) && read_ports(session, true, error) &&
             read_ports(session, false, error))
        return session;
    session_free(session);
    return NULL;
}

static void free_ports(struct ports *ports) {
    for (size_t i = 0; i < ports->count; i++)
        free(ports->items[i].name);
    free(ports->items);
}

void session_free(struct session *session) {
    if (session == NULL)
        return;
    session->api->ReleaseSession(session->model);
    session->api->ReleaseMemoryInfo(session->memory);
    session->api->ReleaseEnv(session->env);
    free_ports(&session->signature.inputs);
    free_ports(&session->signature.outputs);
    free(session->gpu_problem);
    free(session->path);
    free(session);
}

const struct signature *session_signature(const struct session *session) {
    return &session->signature;
}

bool session_is_on_gpu(const struct session *session) {
    return session->on_gpu;
}

const char *session_gpu_problem(const struct session *session) {
    return session->gpu_problem;
}

int session_threads(const struct session *session) {
    return session->threads;
}

void session_follow_share(struct session *session, int threads) {
    if (threads == session->threads || session->on_gpu || session->load->threads_are_fixed ||
        session->build_ns > REBUILD_NS_MAX || uv_hrtime() < session->next_rebuild_ns)
        return;
    struct error error;
    if (build(session, threads, &error))
        printf("Threads for ONNX Runtime: %d\n", threads);
    else
        fprintf(stderr, "Cannot change the number of threads: %s\n", error.message);
    session->next_rebuild_ns = uv_hrtime() + max_u64(REBUILD_INTERVAL_NS, 10 * session->build_ns);
}

/* Numbers are lent to ONNX Runtime, and strings are copied. */
static bool to_runtime(struct session *session, const struct value *value, OrtValue **out,
                       struct error *error) {
    const OrtApi *api = session->api;
    const struct shape *shape = &value->shape;
    if (value->type->kind != TENSOR_BYTES && value->raw.len > 0)
        return ORT(CreateTensorWithDataAsOrtValue(session->memory, value->raw.ptr, value->raw.len,
                                                  shape->sizes, shape->rank,
                                                  element_type(value->type), out));
    bool ok = ORT(CreateTensorAsOrtValue(session->allocator, shape->sizes, shape->rank,
                                         element_type(value->type), out));
    struct str rest = buf_str(&value->raw);
    struct str element;
    for (size_t i = 0; ok && tensor_next_bytes_element(&rest, &element); i++) {
        char *room = NULL;
        ok = ORT(GetResizedStringTensorElementBuffer(*out, i, element.len, &room));
        if (ok && element.len > 0)
            memcpy(room, element.ptr, element.len);
    }
    return ok;
}

static bool copy_strings(const OrtApi *api, const OrtValue *from, size_t count, struct buf *raw,
                         struct error *error) {
    for (size_t i = 0; i < count; i++) {
        size_t len = 0;
        if (!ORT(GetStringTensorElementLength(from, i, &len)))
            return false;
        buf_add_bytes(raw, &(uint32_t){(uint32_t)len}, sizeof(uint32_t));
        if (!ORT(GetStringTensorElement(from, len, i, buf_reserve(raw, len))))
            return false;
        raw->len += len;
    }
    return true;
}

static bool from_tensor(const OrtApi *api, OrtValue *from, struct value *value,
                        struct error *error) {
    OrtTensorTypeAndShapeInfo *info = NULL;
    size_t count = 0;
    bool ok = ORT(GetTensorTypeAndShape(from, &info)) &&
              describe(api, info, &value->type, &value->shape, error) &&
              ORT(GetTensorShapeElementCount(info, &count));
    api->ReleaseTensorTypeAndShapeInfo(info);
    if (!ok)
        return false;
    if (value->type == NULL)
        return error_set(error, ERROR_UNAVAILABLE, "an output has too many dimensions");
    if (value->type->kind == TENSOR_BYTES)
        return copy_strings(api, from, count, &value->raw, error);
    void *data = NULL;
    if (!ORT(GetTensorMutableData(from, &data)))
        return false;
    buf_add_bytes(&value->raw, data, count * value->type->element_bytes);
    return true;
}

/* Makes a row of each map. ONNX Runtime gives a map's values in the order of their keys. */
static bool from_maps(struct session *session, const OrtValue *from, struct value *value,
                      struct error *error) {
    enum {
        MAP_VALUES = 1
    };
    const OrtApi *api = session->api;
    size_t rows = 0;
    bool ok = ORT(GetValueCount(from, &rows));
    int64_t classes = 0;
    for (size_t row = 0; ok && row < rows; row++) {
        OrtValue *map = NULL;
        OrtValue *scores = NULL;
        ok = ORT(GetValue(from, (int)row, session->allocator, &map)) &&
             ORT(GetValue(map, MAP_VALUES, session->allocator, &scores)) &&
             from_tensor(api, scores, value, error) &&
             (row == 0 || value->shape.sizes[0] == classes ||
              error_set(error, ERROR_UNAVAILABLE, "an output's maps differ in size"));
        classes = value->shape.sizes[0];
        api->ReleaseValue(scores);
        api->ReleaseValue(map);
    }
    value->type = tensor_type_find(STR("FP32"));
    value->shape = (struct shape){2, {(int64_t)rows, classes}};
    return ok;
}

static bool from_runtime(struct session *session, OrtValue *from, struct value *value,
                         struct error *error) {
    const OrtApi *api = session->api;
    int is_tensor = 0;
    return ORT(IsTensor(from, &is_tensor)) && (is_tensor ? from_tensor(api, from, value, error)
                                                         : from_maps(session, from, value, error));
}

/* Exits without an answer if CUDA has become unusable, so that the server runs the batch again on a
 * new worker. This reads the status, because a `struct error` may cut the cause off. */
static bool ran(const struct session *session, OrtStatus *status, struct error *error) {
    const OrtApi *api = session->api;
    if (status != NULL && session->on_gpu && blame_is_lasting(api->GetErrorMessage(status))) {
        fprintf(stderr, "CUDA is no longer usable: %s\n", api->GetErrorMessage(status));
        _exit(1);
    }
    return succeeded(api, status, error);
}

bool session_run(struct session *session, const struct value *inputs, const bool *wanted,
                 struct value *outputs, struct error *error) {
    const OrtApi *api = session->api;
    const struct ports *in = &session->signature.inputs;
    const struct ports *out = &session->signature.outputs;
    /* Both arrays have the inputs and then the wanted outputs. */
    const char **names = mem_zeroed((in->count + out->count) * sizeof *names);
    OrtValue **values = mem_zeroed((in->count + out->count) * sizeof *values);
    size_t count = 0;
    bool ok = true;
    for (; ok && count < in->count; count++) {
        names[count] = in->items[count].name;
        ok = to_runtime(session, &inputs[count], &values[count], error);
    }
    for (size_t i = 0; ok && i < out->count; i++) {
        if (wanted == NULL || wanted[i])
            names[count++] = out->items[i].name;
    }
    ok = ok && ran(session,
                   api->Run(session->model, NULL, names, (const OrtValue *const *)values, in->count,
                            names + in->count, count - in->count, values + in->count),
                   error);
    for (size_t i = 0, next = in->count; ok && i < out->count; i++) {
        if (wanted == NULL || wanted[i])
            ok = from_runtime(session, values[next++], &outputs[i], error);
    }
    for (size_t i = 0; i < count; i++)
        api->ReleaseValue(values[i]);
    free(values);
    free(names);
    return ok;
}
