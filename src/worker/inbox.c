#include "worker/inbox.h"

#include "base/list.h"
#include "base/units.h"

#define SHARED_BYTES (64 * KIB)

/* A batch that was sent and is not answered. */
struct sent_batch {
    struct list link;
    struct buf request_ids;
    struct buf kept; /* Pointers to the requests that have a shared body. */
    uint32_t number;
    uint32_t count;
    uint64_t ids[];
};

struct inbox {
    uint64_t body_bytes_max;
    enum wire_mode mode;
    bool loaded;
    struct answer_slots *slots;
    bool shares_memory;
    struct list sent;
    uint32_t next_number;
    struct sent_batch *selected; /* In async mode, the batch that the next frame is about. */
    uint32_t selected_position;

    /* Small frames are read many at a time into `shared`. A large one gets a blob of its own, which
     * the clients' connections can keep. */
    size_t start;
    size_t end;
    struct blob *large;
    size_t large_filled;
    struct wire_head large_head;

    struct inbox_message message;
    struct sent_batch *answered;
    struct wire_result *results;
    bool *flags; /* Each result's `more`, and then each one's `silent`. */
    uint32_t result_capacity;

    char shared[SHARED_BYTES];
};

struct inbox *inbox_new(enum wire_mode mode, uint64_t body_bytes_max) {
    struct inbox *inbox = mem_zeroed(sizeof *inbox);
    inbox->mode = mode;
    inbox->body_bytes_max = body_bytes_max;
    list_init(&inbox->sent);
    return inbox;
}

void inbox_offer_slots(struct inbox *inbox, struct answer_slots *slots) {
    inbox->slots = slots;
}

bool inbox_shares_memory(const struct inbox *inbox) {
    return inbox->shares_memory;
}

bool inbox_is_idle(const struct inbox *inbox) {
    return list_empty(&inbox->sent);
}

static void free_batch(struct sent_batch *batch) {
    if (batch == NULL)
        return;
    struct request **kept = (struct request **)(void *)batch->kept.ptr;
    for (size_t i = 0; i < batch->kept.len / sizeof(void *); i++)
        request_unref(kept[i]);
    buf_free(&batch->kept);
    buf_free(&batch->request_ids);
    free(batch);
}

static void release_message(struct inbox *inbox) {
    blob_unref(inbox->message.owner);
    json_decref(inbox->message.failure.owner);
    json_decref(inbox->message.metrics);
    json_decref(inbox->message.acceleration);
    json_decref(inbox->message.signature);
    free_batch(inbox->answered);
    inbox->answered = NULL;
    inbox->message = (struct inbox_message){0};
}

void inbox_free(struct inbox *inbox) {
    release_message(inbox);
    for (struct list *link; (link = list_pop(&inbox->sent)) != NULL;)
        free_batch(CONTAINER_OF(link, struct sent_batch, link));
    blob_unref(inbox->large);
    free(inbox->results);
    free(inbox->flags);
    free(inbox);
}

void inbox_expect(struct inbox *inbox, const struct wire_item *item) {
    if (item->index == 0) {
        struct sent_batch *fresh = mem_resize(NULL, sizeof *fresh + item->count * sizeof(uint64_t));
        *fresh = (struct sent_batch){.number = inbox->next_number++, .count = item->count};
        list_append(&inbox->sent, &fresh->link);
    }
    struct sent_batch *batch = CONTAINER_OF(inbox->sent.prev, struct sent_batch, link);
    CHECK(item->index < batch->count);
    batch->ids[item->index] = item->id;
    if (item->index > 0)
        buf_add_char(&batch->request_ids, ',');
    buf_add_bytes(&batch->request_ids, item->request->uuid, UUID_CHARS);
    if (item->request->shared_body != NULL) {
        request_ref(item->request);
        buf_add_bytes(&batch->kept, (const void *)&item->request, sizeof(void *));
    }
}

char *inbox_space(struct inbox *inbox, size_t *size) {
    if (inbox->large != NULL) {
        *size = inbox->large->size - inbox->large_filled;
        return inbox->large->bytes + inbox->large_filled;
    }
    memmove(inbox->shared, inbox->shared + inbox->start, inbox->end - inbox->start);
    inbox->end -= inbox->start;
    inbox->start = 0;
    *size = SHARED_BYTES - inbox->end;
    return inbox->shared + inbox->end;
}

void inbox_filled(struct inbox *inbox, size_t size) {
    if (inbox->large != NULL)
        inbox->large_filled += size;
    else
        inbox->end += size;
}

/* The batch that the worker's next frame must be about, or NULL. */
static struct sent_batch *current_batch(const struct inbox *inbox) {
    if (inbox->mode == WIRE_MODE_ASYNC || list_empty(&inbox->sent))
        return inbox->selected;
    return CONTAINER_OF(inbox->sent.next, struct sent_batch, link);
}

static struct wire_expectation expectation(const struct inbox *inbox) {
    const struct sent_batch *batch = current_batch(inbox);
    return (struct wire_expectation){.mode = inbox->mode,
                                     .loaded = inbox->loaded,
                                     .shares_memory = inbox->shares_memory,
                                     .count = batch != NULL ? batch->count : 0,
                                     .ids = batch != NULL ? batch->ids : NULL,
                                     .body_bytes_max = inbox->body_bytes_max};
}

static bool select_batch(struct inbox *inbox, uint32_t number, struct error *error) {
    inbox->selected_position = 0;
    LIST_EACH (link, &inbox->sent) {
        inbox->selected = CONTAINER_OF(link, struct sent_batch, link);
        if (inbox->selected->number == number)
            return true;
        inbox->selected_position++;
    }
    return error_set(error, ERROR_INTERNAL, "word of batch %u, which it does not hold", number);
}

static bool parse_results(struct inbox *inbox, struct wire_head head, struct str payload,
                          struct error *error) {
    struct wire_expectation expected = expectation(inbox);
    if (inbox->result_capacity < head.count) {
        inbox->result_capacity = head.count;
        inbox->results = mem_resize(inbox->results, head.count * sizeof *inbox->results);
        inbox->flags = mem_resize(inbox->flags, 2 * sizeof *inbox->flags * head.count);
    }
    inbox->message.results = inbox->results;
    inbox->message.result_count = head.count;
    if (head.kind == WIRE_CHUNKS)
        return wire_parse_chunks(payload, &expected, head.count, inbox->results, error);
    if (!wire_parse_results(payload, &expected, inbox->results, &inbox->message.handler_ns, error))
        return false;
    for (uint32_t i = 0; i < head.count; i++) {
        inbox->flags[i] = inbox->results[i].more;
        inbox->flags[head.count + i] = inbox->results[i].silent;
    }
    inbox->message.continues = inbox->flags;
    inbox->message.silent = inbox->flags + head.count;
    return true;
}

static bool parse_failure(struct inbox *inbox, struct str payload, struct error *error) {
    struct wire_failure failure;
    bool ok = wire_parse_failure(payload, &failure, error);
    if (ok)
        inbox->message.failure = failure;
    return ok;
}

static bool parse_word_of_batch(struct inbox *inbox, struct wire_head head, struct str payload,
                                struct error *error) {
    struct sent_batch *batch = current_batch(inbox);
    CHECK(batch != NULL);
    bool ok = head.kind == WIRE_BATCH_FAILED ? parse_failure(inbox, payload, error)
                                             : parse_results(inbox, head, payload, error);
    inbox->message.position = inbox->selected_position;
    inbox->message.request_ids = &batch->request_ids;
    inbox->selected = NULL;
    if (head.kind != WIRE_CHUNKS) {
        list_remove(&batch->link);
        inbox->answered = batch;
    }
    return ok;
}

static bool parse_slot(struct inbox *inbox, uint32_t index, struct error *error) {
    struct blob *slot = inbox->message.owner = answer_slots_take(inbox->slots, index);
    if (slot == NULL)
        return error_set(error, ERROR_INTERNAL, "results in slot %u, which is not free", index);
    struct wire_expectation expected = expectation(inbox);
    struct wire_head head;
    if (!wire_parse_head(slot->bytes, &expected, &head, error))
        return false;
    if (head.kind != WIRE_RESULTS || head.size > slot->size - WIRE_HEAD_BYTES)
        return error_set(error, ERROR_INTERNAL, "a slot that holds no whole results");
    slot->size = WIRE_HEAD_BYTES + head.size;
    inbox->message.kind = WIRE_RESULTS;
    return parse_word_of_batch(inbox, head, (struct str){slot->bytes + WIRE_HEAD_BYTES, head.size},
                               error);
}

static enum inbox_status parse_frame(struct inbox *inbox, struct wire_head head, struct str payload,
                                     struct error *error) {
    struct inbox_message *message = &inbox->message;
    message->kind = (enum wire_kind)head.kind;
    bool ok = true;
    if (head.kind == WIRE_LOADED) {
        inbox->loaded = true;
        message->signature = json_loadb(payload.ptr, payload.len, 0, NULL);
    } else if (head.kind == WIRE_LOAD_FAILED) {
        ok = parse_failure(inbox, payload, error);
    } else if (head.kind == WIRE_ON_CPU) {
        message->gpu_problem = payload;
    } else if (head.kind == WIRE_SHARES_MEMORY) {
        inbox->shares_memory = inbox->slots != NULL;
        ok = inbox->shares_memory ||
             error_set(error, ERROR_INTERNAL, "word of memory that it was not given");
    } else if (head.kind == WIRE_RESULTS_IN_SLOT) {
        ok = parse_slot(inbox, head.count, error);
    } else if (head.kind == WIRE_SELECT) {
        ok = select_batch(inbox, head.count, error);
    } else if (head.kind == WIRE_ACCELERATION) {
        message->acceleration = json_loadb(payload.ptr, payload.len, 0, NULL);
        ok = json_is_object(message->acceleration) ||
             error_set(error, ERROR_INTERNAL, "a malformed report on acceleration");
    } else if (head.kind == WIRE_METRICS) {
        message->metrics = wire_parse_metrics(payload, error);
        ok = message->metrics != NULL;
    } else {
        ok = parse_word_of_batch(inbox, head, payload, error);
    }
    return ok ? INBOX_MESSAGE : INBOX_BROKEN;
}

enum inbox_status inbox_next(struct inbox *inbox, const struct inbox_message **message,
                             struct error *error) {
    release_message(inbox);
    *message = &inbox->message;
    if (inbox->large != NULL) {
        if (inbox->large_filled < inbox->large->size)
            return INBOX_EMPTY;
        struct blob *owner = inbox->message.owner = inbox->large;
        inbox->large = NULL;
        return parse_frame(inbox, inbox->large_head, (struct str){owner->bytes, owner->size},
                           error);
    }

    struct str bytes = {inbox->shared + inbox->start, inbox->end - inbox->start};
    if (bytes.len < WIRE_HEAD_BYTES)
        return INBOX_EMPTY;
    struct wire_expectation expected = expectation(inbox);
    struct wire_head head;
    if (!wire_parse_head(bytes.ptr, &expected, &head, error))
        return INBOX_BROKEN;
    bytes = str_skip(bytes, WIRE_HEAD_BYTES);
    if (head.size <= bytes.len) {
        inbox->start += WIRE_HEAD_BYTES + head.size;
        return parse_frame(inbox, head, (struct str){bytes.ptr, head.size}, error);
    }
    if (head.size > SHARED_BYTES - WIRE_HEAD_BYTES) {
        inbox->large = blob_new(head.size);
        inbox->large_head = head;
        inbox->large_filled = bytes.len;
        memcpy(inbox->large->bytes, bytes.ptr, bytes.len);
        inbox->start = inbox->end;
    }
    return INBOX_EMPTY;
}
