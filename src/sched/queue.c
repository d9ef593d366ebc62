#include "sched/queue.h"

#include "base/check.h"

void queue_init(struct queue *queue) {
    *queue = (struct queue){0};
    list_init(&queue->main_line);
    list_init(&queue->retry_line);
}

void queue_free(struct queue *queue) {
    heap_free(&queue->deadlines);
}

void queue_add(struct queue *queue, struct queue_entry *entry, enum queue_place place) {
    CHECK(!entry->waiting);
    switch (place) {
    case QUEUE_ARRIVAL:
        list_append(&queue->main_line, &entry->link);
        break;
    case QUEUE_RETURNED:
        list_insert_before(queue->main_line.next, &entry->link);
        break;
    case QUEUE_RETRY:
        list_append(&queue->retry_line, &entry->link);
        break;
    }
    entry->waiting = true;
    queue->length++;
}

void queue_remove(struct queue *queue, struct queue_entry *entry) {
    CHECK(entry->waiting);
    list_remove(&entry->link);
    entry->waiting = false;
    queue->length--;
}

void queue_set_deadline(struct queue *queue, struct queue_entry *entry, uint64_t deadline_ns) {
    heap_remove(&queue->deadlines, &entry->deadline);
    heap_add(&queue->deadlines, &entry->deadline, deadline_ns);
}

void queue_clear_deadline(struct queue *queue, struct queue_entry *entry) {
    heap_remove(&queue->deadlines, &entry->deadline);
}

uint64_t queue_next_deadline_ns(const struct queue *queue) {
    return heap_min_key(&queue->deadlines);
}

struct queue_entry *queue_take_expired(struct queue *queue, uint64_t now_ns) {
    struct heap_node *earliest = heap_min(&queue->deadlines);
    if (earliest == NULL || now_ns < heap_min_key(&queue->deadlines))
        return NULL;
    heap_remove(&queue->deadlines, earliest);
    return CONTAINER_OF(earliest, struct queue_entry, deadline);
}
