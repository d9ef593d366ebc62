/* list: an intrusive, circular, doubly linked list. A list is its own head link. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct list {
    struct list *prev;
    struct list *next;
};

#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove `link`, and no other. */
#define LIST_EACH(link, head)                                                                      \
    for (struct list * (link) = (head)->next, *link##_next = (link)->next; (link) != (head);       \
         (link) = link##_next, link##_next = (link)->next)

static inline void list_init(struct list *list) {
    list->prev = list;
    list->next = list;
}

static inline bool list_empty(const struct list *list) {
    return list->next == list;
}

/* Before a head is at the end of its list. */
static inline void list_insert_before(struct list *place, struct list *link) {
    link->prev = place->prev;
    link->next = place;
    place->prev->next = link;
    place->prev = link;
}

static inline void list_append(struct list *head, struct list *link) {
    list_insert_before(head, link);
}

/* Harmless on an initialised link that is in no list. */
static inline void list_remove(struct list *link) {
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Removes and returns the first link, or NULL. */
static inline struct list *list_pop(struct list *head) {
    struct list *link = head->next;
    if (link == head)
        return NULL;
    head->next = link->next;
    head->next->prev = head;
    list_init(link);
    return link;
}
