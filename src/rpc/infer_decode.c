/* Decodes a ModelInferRequest without copying its raw tensors. */
#include "base/units.h"
#include "rpc/fields.h"
#include "rpc/infer.h"
#include "rpc/methods.h"

#define RAW_CONTENTS_FIELD 7
#define EMPTY_RAW_CONTENTS "\x3A\0"
/* In a smaller message, copying the tensors costs less than avoiding it. */
#define IN_PLACE_BYTES_MIN (4 * KIB)

static bool is_raw_tensor(const struct field *field) {
    return field->number == RAW_CONTENTS_FIELD && field->contents.ptr != NULL;
}

/* False for a malformed message too, which is left for protobuf-c to refuse. */
static bool is_mostly_raw(struct str message) {
    size_t total = message.len;
    size_t raw_bytes = 0;
    for (struct field field; fields_next(&message, &field);)
        raw_bytes += is_raw_tensor(&field) ? field.contents.len : 0;
    return message.len == 0 && raw_bytes > total / 2;
}

static Inference__ModelInferRequest *decode(struct request *request, struct str bytes,
                                            struct error *error) {
    return rpc_decode(request, &inference__model_infer_request__descriptor, bytes, error);
}

Inference__ModelInferRequest *infer_request_decode(struct request *request, struct error *error) {
    struct str body = buf_str(&request->body);
    if (body.len < IN_PLACE_BYTES_MIN || !is_mostly_raw(body)) {
        Inference__ModelInferRequest *message = decode(request, body, error);
        request_drop_body(request);
        return message;
    }
    /* protobuf-c gets the message with each raw tensor emptied, and the tensors are put back. */
    struct buf slim = {0};
    struct field field;
    for (struct str rest = body; fields_next(&rest, &field);)
        buf_add(&slim, is_raw_tensor(&field) ? STR(EMPTY_RAW_CONTENTS) : field.whole);
    Inference__ModelInferRequest *message = decode(request, buf_str(&slim), error);
    buf_free(&slim);
    size_t count = 0;
    for (struct str rest = body; message != NULL && fields_next(&rest, &field);) {
        if (!is_raw_tensor(&field))
            continue;
        CHECK(count < message->n_raw_input_contents);
        message->raw_input_contents[count++] =
            (ProtobufCBinaryData){field.contents.len, (uint8_t *)field.contents.ptr};
    }
    request->body.len = 0;
    return message;
}
