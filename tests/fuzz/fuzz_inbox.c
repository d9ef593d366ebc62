/* The input is what a worker sends. It must give the same messages however it is cut into reads,
 * and each answer must belong to a batch that has none: the oldest, unless in async mode. */
#include "fuzz.h"

#include "worker/inbox.h"

#define BODY_BYTES_MAX (100 * KIB)
/* This byte stands for PAD_BYTES of itself, so that a short input can hold a large frame. */
#define PAD '\xA5'
#define PAD_BYTES (32 * KIB)
#define STREAM_BYTES_MAX (256 * KIB)

/* The batches that the worker is sent once it has loaded. Ids count from 1. */
static const uint32_t batch_sizes[] = {1, 2, 3, 1};

struct session {
    struct inbox *inbox;
    struct buf account;
    bool loaded;
    enum wire_mode mode;
    struct buf unanswered; /* The numbers of the batches, a byte each. */
};

static void send_batches(struct session *session) {
    struct request request = {0};
    uint64_t id = 0;
    for (size_t batch = 0; batch < COUNT_OF(batch_sizes); batch++) {
        buf_add_char(&session->unanswered, (char)batch);
        memset(request.uuid, 'a' + (int)batch, UUID_CHARS);
        for (uint32_t index = 0; index < batch_sizes[batch]; index++) {
            inbox_expect(session->inbox,
                         &(struct wire_item){++id, &request, false, index, batch_sizes[batch]});
        }
    }
}

static void note_results(struct session *session, const struct inbox_message *message) {

    for (uint32_t i = 0; i < message->result_count; i++) {
        const struct wire_result *result = &message->results[i];
        CHECK(!result->more || message->kind == WIRE_CHUNKS ||
              session->mode == WIRE_MODE_CONTINUOUS);
        CHECK(result->status >= 200 && result->status <= 599);
        CHECK(result->failed || result->body.len <= BODY_BYTES_MAX);
        CHECK(result->reason.len + result->headers.len <= 64 * KIB);
        const struct blob *owner = message->owner;
        CHECK(owner == NULL || (result->body.ptr >= owner->bytes &&
                                result->body.ptr + result->body.len <= owner->bytes + owner->size));
        note_number(&session->account, (uint64_t)result->status);
        note(&session->account, result->content_type);
        note(&session->account, result->reason);
        note(&session->account, result->headers);
        note(&session->account, result->body);
    }
}

static void check_batch(struct session *session, const struct inbox_message *message) {
    CHECK(message->position < session->unanswered.len);
    CHECK(message->position == 0 || session->mode == WIRE_MODE_ASYNC);
    char *place = session->unanswered.ptr + message->position;
    size_t batch = (unsigned char)*place;
    CHECK(message->request_ids->ptr[0] == 'a' + *place);
    CHECK(message->kind != WIRE_RESULTS || message->result_count == batch_sizes[batch]);
    uint64_t first_id = 1;
    for (size_t i = 0; i < batch; i++)
        first_id += batch_sizes[i];
    for (uint32_t i = 0; i < message->result_count; i++) {
        uint64_t member = message->results[i].id - first_id;
        CHECK(message->kind == WIRE_CHUNKS ? member < batch_sizes[batch] : member == i);
    }
    if (message->kind != WIRE_CHUNKS)
        memmove(place, place + 1, --session->unanswered.len - message->position);
}

static void note_message(struct session *session, const struct inbox_message *message) {
    note_number(&session->account, message->kind);
    if (message->kind == WIRE_METRICS) {
        CHECK(json_is_array(message->metrics));
        note_number(&session->account, json_array_size(message->metrics));
        return;
    }
    if (message->kind == WIRE_ACCELERATION) {
        CHECK(session->loaded && json_is_object(message->acceleration));
        return;
    }
    if (message->kind == WIRE_ON_CPU) {
        CHECK(!session->loaded);
        return;
    }
    if (message->kind == WIRE_SELECT) {
        CHECK(session->mode == WIRE_MODE_ASYNC);
        return;
    }
    CHECK((message->kind != WIRE_LOADED && message->kind != WIRE_LOAD_FAILED) == session->loaded);
    if (session->loaded)
        check_batch(session, message);
    if (message->kind == WIRE_LOADED) {
        session->loaded = true;
        send_batches(session);
    } else if (message->kind == WIRE_RESULTS || message->kind == WIRE_CHUNKS) {
        note_results(session, message);
    } else {
        CHECK(message->kind == WIRE_LOAD_FAILED || message->kind == WIRE_BATCH_FAILED);
        CHECK(message->failure.status >= 200 && message->failure.status <= 599);
        note(&session->account, message->failure.message);
        note(&session->account, message->failure.cause);
        note(&session->account, message->failure.detail);
    }
}

static struct buf read_worker(enum wire_mode mode, struct str input, struct cuts *cuts) {
    struct session session = {.inbox = inbox_new(mode, BODY_BYTES_MAX), .mode = mode};
    enum inbox_status status = INBOX_EMPTY;
    while (input.len > 0 && status != INBOX_BROKEN) {
        size_t room = 0;
        char *space = inbox_space(session.inbox, &room);
        CHECK(room > 0);
        size_t size = min_u64(room, cuts_next(cuts, input.len));
        memcpy(space, input.ptr, size);
        inbox_filled(session.inbox, size);
        input = str_skip(input, size);
        const struct inbox_message *message = NULL;
        struct error error;
        while ((status = inbox_next(session.inbox, &message, &error)) == INBOX_MESSAGE)
            note_message(&session, message);
        if (status == INBOX_BROKEN)
            note(&session.account, str_of(error.message));
    }
    inbox_free(session.inbox);
    buf_free(&session.unanswered);
    return session.account;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buf stream = {0};
    for (size_t i = 0; i < size; i++) {
        size_t count = (char)data[i] == PAD && stream.len < STREAM_BYTES_MAX ? PAD_BYTES : 1;
        memset(buf_reserve(&stream, count), data[i], count);
        stream.len += count;
    }
    struct cuts cuts = cuts_for((struct str){(const char *)data, size});
    for (enum wire_mode mode = WIRE_MODE_DEFAULT; mode <= WIRE_MODE_ASYNC; mode++) {
        struct buf whole = read_worker(mode, buf_str(&stream), NULL);
        struct buf pieces = read_worker(mode, buf_str(&stream), &cuts);
        CHECK(str_equal(buf_str(&whole), buf_str(&pieces)));
        buf_free(&whole);
        buf_free(&pieces);
    }
    buf_free(&stream);
    return 0;
}
