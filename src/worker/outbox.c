#include "worker/outbox.h"

#include "base/units.h"
#include "worker/descriptors.h"

/* Up to this size, copying a value costs less than giving it its own buffer in the write. */
#define COPY_BYTES_MAX (2 * KIB)

struct outbox_splice {
    size_t offset; /* The place in `bytes` where `value` belongs. */
    struct str value;
    struct request *request;
};

struct pending_write {
    uv_write_t write;
    struct outbox contents;
};

void outbox_add_load(struct outbox *outbox, const json_t *load) {
    struct buf payload = {0};
    jsonx_dump(&payload, load, JSON_COMPACT);
    wire_add_head(&outbox->bytes, (struct wire_head){.size = payload.len, .kind = WIRE_LOAD});
    buf_add(&outbox->bytes, buf_str(&payload));
    buf_free(&payload);
}

void outbox_pass_fds(struct outbox *outbox, int socket_fd, const int fds[2]) {
    buf_consume(&outbox->bytes,
                descriptors_send(socket_fd, (struct str){outbox->bytes.ptr, 1}, fds, 2) ? 1 : 0);
}

void outbox_add_cancel(struct outbox *outbox, uint64_t id, bool timed_out) {
    wire_add_head(&outbox->bytes,
                  (struct wire_head){sizeof id, timed_out ? WIRE_TIMED_OUT : WIRE_CANCEL, 1});
    buf_add_bytes(&outbox->bytes, &id, sizeof id);
}

static void add_value(struct outbox *outbox, struct request *request, struct str value) {
    if (value.len <= COPY_BYTES_MAX) {
        buf_add(&outbox->bytes, value);
        return;
    }
    if (outbox->splice_count == outbox->splice_capacity) {
        outbox->splice_capacity = outbox->splice_capacity * 2 + 8;
        outbox->splices =
            mem_resize(outbox->splices, outbox->splice_capacity * sizeof *outbox->splices);
    }
    outbox->splices[outbox->splice_count++] =
        (struct outbox_splice){outbox->bytes.len, value, request_ref(request)};
    outbox->frame_spliced_bytes += value.len;
}

/* With `shared`, the value goes as a piece, which need only say where its bytes are. */
static void add_part(struct outbox *outbox, struct request *request, struct str value,
                     const struct shared_bodies *shared) {
    if (shared == NULL || value.len == 0) {
        add_value(outbox, request, value);
        return;
    }
    struct wire_piece_head head = {.size = (uint32_t)value.len};
    bool follows = request->shared_body == NULL || value.len <= COPY_BYTES_MAX ||
                   !shared_bodies_find(shared, value, &head.offset);
    if (follows)
        head.offset = WIRE_PIECE_FOLLOWS;
    buf_add_bytes(&outbox->bytes, &head, sizeof head);
    if (follows)
        add_value(outbox, request, value);
}

void outbox_add_request(struct outbox *outbox, const struct wire_item *item,
                        const struct shared_bodies *shared) {
    struct request *request = item->request;
    if (item->index == 0) {
        outbox->frame_start = outbox->bytes.len;
        outbox->frame_spliced_bytes = 0;
        wire_add_head(&outbox->bytes, (struct wire_head){.kind = WIRE_BATCH, .count = item->count});
    }
    wire_add_item_start(&outbox->bytes, item);
    for (size_t i = 0; i < wire_item_param_count(item); i++) {
        const struct request_param *param = &request->params[i];
        wire_add_param_start(&outbox->bytes, param);
        const struct shared_bodies *pieces =
            request_param_size(param) >= WIRE_PIECES_BYTES_MIN ? shared : NULL;
        add_part(outbox, request, param->value, pieces);
        for (size_t at = 0; at < param->tail_count; at++)
            add_part(outbox, request, param->tail[at], pieces);
    }
    uint64_t size =
        outbox->bytes.len - outbox->frame_start - WIRE_HEAD_BYTES + outbox->frame_spliced_bytes;
    memcpy(outbox->bytes.ptr + outbox->frame_start, &size, sizeof size);
}

static uv_buf_t piece(const char *ptr, size_t len) {
    return (uv_buf_t){.base = (char *)ptr, .len = len};
}

static void on_written(uv_write_t *write, int status) {
    (void)status;
    struct pending_write *pending = write->data;
    outbox_free(&pending->contents);
    free(pending);
}

/* Queues the contents as a libuv write, skipping the first `sent` bytes of `outbox->bytes`. */
static void write_later(struct outbox *outbox, uv_stream_t *stream, size_t sent) {
    uv_buf_t *pieces = mem_resize(NULL, (outbox->splice_count * 2 + 1) * sizeof *pieces);
    unsigned count = 0;
    for (size_t i = 0; i < outbox->splice_count; i++) {
        const struct outbox_splice *splice = &outbox->splices[i];
        pieces[count++] = piece(outbox->bytes.ptr + sent, splice->offset - sent);
        pieces[count++] = piece(splice->value.ptr, splice->value.len);
        sent = splice->offset;
    }
    if (sent < outbox->bytes.len)
        pieces[count++] = piece(outbox->bytes.ptr + sent, outbox->bytes.len - sent);
    struct pending_write *pending = mem_zeroed(sizeof *pending);
    pending->write.data = pending;
    pending->contents = *outbox;
    *outbox = (struct outbox){0};
    int status = uv_write(&pending->write, stream, pieces, count, on_written);
    if (status < 0)
        on_written(&pending->write, status);
    free(pieces);
}

void outbox_flush(struct outbox *outbox, uv_stream_t *stream) {
    if (outbox->bytes.len == 0)
        return;
    int sent = 0;
    if (outbox->splice_count == 0) {
        uv_buf_t whole = piece(outbox->bytes.ptr, outbox->bytes.len);
        sent = uv_try_write(stream, &whole, 1);
    }
    if (sent > 0 && (size_t)sent == outbox->bytes.len)
        outbox->bytes.len = 0;
    else
        write_later(outbox, stream, sent > 0 ? (size_t)sent : 0);
}

void outbox_free(struct outbox *outbox) {
    for (size_t i = 0; i < outbox->splice_count; i++)
        request_unref(outbox->splices[i].request);
    free(outbox->splices);
    buf_free(&outbox->bytes);
    *outbox = (struct outbox){0};
}
