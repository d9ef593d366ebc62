#include "onnx/frames.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"

#include <errno.h>
#include <unistd.h>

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
    struct wire_param_head head;
    take_into(rest, &head, sizeof head);
    *name = take(rest, head.name_size);
    struct str content_type = take(rest, head.content_type_size);
    return (struct item_param){content_type, take(rest, head.value_size)};
}

struct item frames_next_item(struct str *payload) {
    struct item item = {.encoded = *payload};
    struct wire_request_head head;
    take_into(payload, &head, sizeof head);
    item.id = head.id;
    item.request_id =
        (struct str){item.encoded.ptr + offsetof(struct wire_request_head, uuid), UUID_CHARS};
    item.operation = (enum operation)head.operation;
    item.headers = take(payload, head.headers_size);
    item.params = *payload;
    for (struct str name; head.param_count > 0; head.param_count--)
        take_param(payload, &name);
    item.params.len -= payload->len;
    item.encoded.len -= payload->len;
    return item;
}

struct str frames_next_result(struct str *payload) {
    struct wire_result_head head;
    if (payload->len < sizeof head)
        return STR_NONE;
    memcpy(&head, payload->ptr, sizeof head);
    size_t len = sizeof head + head.reason_size + head.headers_size + head.body_size;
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

static void set_result(struct item *item, struct wire_result_head head, struct str reason,
                       struct str headers, struct str body) {
    CHECK(item->result.len == 0);
    head.id = item->id;
    head.reason_size = (uint32_t)reason.len;
    head.headers_size = (uint32_t)headers.len;
    head.body_size = (uint32_t)body.len;
    buf_add_bytes(&item->result, &head, sizeof head);
    buf_add(&item->result, reason);
    buf_add(&item->result, headers);
    buf_add(&item->result, body);
}

void item_answer(struct item *item, enum wire_format format, struct str headers, struct str body,
                 size_t body_bytes_max) {
    if (body.len > body_bytes_max) {
        char *message =
            mem_format("Response is %zu bytes but the limit is %zu; raise max_response_size",
                       body.len, body_bytes_max);
        item_fail(item, 500, str_of(message), STR("max_response_size"));
        free(message);
        return;
    }
    struct wire_result_head head = {
        .status = 200, .outcome = WIRE_OUTCOME_ANSWER, .format = (uint8_t)format};
    set_result(item, head, STR_NONE, headers, body);
}

void item_fail(struct item *item, int status, struct str message, struct str detail) {
    struct buf text = {0};
    text_add_utf8(&text, message); /* `message` may have been cut inside a character. */
    struct wire_result_head head = {.status = (uint16_t)status, .outcome = WIRE_OUTCOME_FAILED};
    set_result(item, head, detail, STR_NONE, buf_str(&text));
    buf_free(&text);
}
