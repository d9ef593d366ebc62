/* model_streams: the model's side of streamed answers and sequences. */
#include "model/model_internal.h"
#include "request/headers.h"

void model_stream_release(struct model_request *held) {
    struct model_slot *slot = held->holds_up;
    if (slot == NULL)
        return;
    held->holds_up = NULL;
    if (--slot->congested_streams == 0 && slot->worker != NULL)
        worker_pause(slot->worker, false);
    model_handle_event(slot->model, (struct sched_event){.kind = SCHED_RESUME, .request = held->id},
                       NULL);
}

static void on_drained(struct request *request) {
    model_stream_release(request->holder);
}

void model_stream_chunk(struct model_slot *slot, struct model_request *held,
                        const struct inbox_message *message, uint32_t index) {
    model_reply_result(held->request, message, index);
    if (!held->request->congested || held->holds_up != NULL || slot->worker == NULL)
        return;
    /* The only way to slow a handler down is to stop reading from it. */
    held->holds_up = slot;
    held->request->on_drained = on_drained;
    slot->congested_streams++;
    worker_pause(slot->worker, true);
    model_handle_event(slot->model, (struct sched_event){.kind = SCHED_PAUSE, .request = held->id},
                       NULL);
}

/* Hashes a sequence id. A collision is harmless: the two sequences would share a worker and a
 * queue, but never an answer. */
static uint64_t key_of(struct str id) {
    uint64_t key = 0;
    for (size_t i = 0; i < id.len; i++) {
        uint64_t state = key ^ (unsigned char)id.ptr[i];
        key = random_next(&state);
    }
    return key != 0 ? key : 1;
}

uint64_t model_sequence_join(const struct model *model, struct request *request) {
    if (!model->spec.options.sequence_batching || request->operation == OPERATION_DESCRIBE)
        return 0;
    const struct config *config = model->host->config;
    const char *name = config_sequence_header(config, SEQUENCE_HEADER_ID);
    struct str id = headers_get(buf_str(&request->headers), name);
    if (id.len > 0)
        return key_of(id);
    const char *start = config_sequence_header(config, SEQUENCE_HEADER_START);
    char *made_up = mem_format("ts-seq-%s", request->uuid);
    headers_remove(&request->headers, name);
    headers_remove(&request->headers, start);
    headers_add(&request->headers, str_of(name), str_of(made_up));
    headers_add(&request->headers, str_of(start), STR("true"));
    uint64_t key = key_of(str_of(made_up));
    free(made_up);
    return key;
}

void model_sequences_end(struct model *model, const struct inbox_message *message) {
    if (!model->spec.options.sequence_batching || !model->spec.options.continuous_batching)
        return;
    const char *name = config_sequence_header(model->host->config, SEQUENCE_HEADER_END);
    for (uint32_t i = 0; i < message->result_count; i++) {
        for (struct str ids = headers_get(message->results[i].headers, name); ids.len > 0;)
            model_handle_event(
                model,
                (struct sched_event){.kind = SCHED_END_SEQUENCE,
                                     .sequence = key_of(str_trim(str_cut(&ids, ';')))},
                NULL);
    }
}
