#include "onnx/frames.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "request/headers.h"

#include <errno.h>
#include <unistd.h>

enum {
    REQUEST_ID_BYTES = 36,
    OUTCOME_ANSWERED = 0,
    OUTCOME_FAILED = 1,
};

struct result_head {
    uint64_t id;
    uint16_t status;
    uint8_t outcome;
    uint8_t format;
    uint32_t reason_bytes;
    uint32_t header_bytes;
    uint32_t body_bytes;
};

_Static_assert(sizeof(struct result_head) == 24 && sizeof(struct wire_head) == WIRE_HEAD_BYTES,
               "both are copied to and from the socket as they are");

static bool read_all(int fd, char *bytes, size_t len) {
    while (len > 0) {
        ssize_t count = read(fd, bytes, len);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return false;
        bytes += count;
        len -= (size_t)count;
    }
    return true;
}

bool frames_read(int fd, struct frame *frame) {
    if (!read_all(fd, (char *)&frame->head, sizeof frame->head))
        return false;
    frame->payload.len = 0;
    char *room = buf_reserve(&frame->payload, frame->head.size);
    frame->payload.len = frame->head.size;
    return read_all(fd, room, frame->head.size);
}

bool frames_write(int fd, uint32_t kind, uint32_t count, struct str payload) {
    struct wire_head head = {payload.len, kind, count};
    return fs_write_all(fd, (struct str){(const char *)&head, sizeof head}) &&
           fs_write_all(fd, payload);
}

static struct str take(struct str *rest, size_t len) {
    CHECK(len <= rest->len);
    struct str taken = {rest->ptr, len};
    *rest = str_skip(*rest, len);
    return taken;
}

static void take_into(struct str *rest, void *out, size_t len) {
    memcpy(out, take(rest, len).ptr, len);
}

static struct item_param take_param(struct str *rest, struct str *name) {
    uint32_t sizes[3];
    take_into(rest, sizes, sizeof sizes);
    *name = take(rest, sizes[0]);
    struct str content_type = take(rest, sizes[1]);
    return (struct item_param){content_type, take(rest, sizes[2])};
}

struct item frames_next_item(struct str *payload) {
    struct item item = {.encoded = *payload};
    uint32_t header_bytes = 0;
    uint32_t param_count = 0;
    take_into(payload, &item.id, sizeof item.id);
    item.request_id = take(payload, REQUEST_ID_BYTES);
    take_into(payload, &header_bytes, sizeof header_bytes);
    take_into(payload, &param_count, sizeof param_count);
    item.headers = take(payload, header_bytes);
    item.params = *payload;
    for (struct str name; param_count > 0; param_count--)
        take_param(payload, &name);
    item.params.len -= payload->len;
    item.encoded.len -= payload->len;
    return item;
}

struct str frames_next_result(struct str *payload) {
    struct result_head head;
    if (payload->len < sizeof head)
        return STR_NONE;
    memcpy(&head, payload->ptr, sizeof head);
    size_t len = sizeof head + head.reason_bytes + head.header_bytes + head.body_bytes;
    return len <= payload->len ? take(payload, len) : STR_NONE;
}

struct item_param item_param(const struct item *item, const char *name) {
    struct item_param found = {0};
    for (struct str rest = item->params; rest.len > 0;) {
        struct str its_name;
        struct item_param param = take_param(&rest, &its_name);
        if (str_is(its_name, name))
            found = param;
    }
    return found;
}

bool item_is_kind(const struct item *item, const char *header) {
    return str_is(headers_get(item->headers, header), "True");
}

static void set_result(struct item *item, struct result_head head, struct str reason,
                       struct str headers, struct str body) {
    CHECK(item->result.len == 0);
    head.id = item->id;
    head.reason_bytes = (uint32_t)reason.len;
    head.header_bytes = (uint32_t)headers.len;
    head.body_bytes = (uint32_t)body.len;
    buf_add_bytes(&item->result, &head, sizeof head);
    buf_add(&item->result, reason);
    buf_add(&item->result, headers);
    buf_add(&item->result, body);
}

void item_answer(struct item *item, enum body_format format, struct str headers, struct str body,
                 size_t body_bytes_max) {
    if (body.len > body_bytes_max) {
        char *message =
            mem_format("Response is %zu bytes but the limit is %zu; raise max_response_size",
                       body.len, body_bytes_max);
        item_fail(item, 500, str_of(message), STR("max_response_size"));
        free(message);
        return;
    }
    struct result_head head = {
        .status = 200, .outcome = OUTCOME_ANSWERED, .format = (uint8_t)format};
    set_result(item, head, STR_NONE, headers, body);
}

void item_fail(struct item *item, int status, struct str message, struct str detail) {
    struct buf text = {0};
    text_add_utf8(&text, message); /* It may have been cut inside a character. */
    struct result_head head = {.status = (uint16_t)status, .outcome = OUTCOME_FAILED};
    set_result(item, head, detail, STR_NONE, buf_str(&text));
    buf_free(&text);
}
