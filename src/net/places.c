#include "net/places.h"

void places_init(struct places *places, size_t count) {
    *places = (struct places){.count = count};
    list_init(&places->candidates);
}

bool place_take(struct place *place, struct places *places, place_evict_fn *evict) {
    while (places->taken == places->count) {
        struct list *link = list_pop(&places->candidates);
        if (link == NULL)
            return false;
        struct place *other = CONTAINER_OF(link, struct place, link);
        if (evict(other))
            place_give_up(other);
    }
    places->taken++;
    place->places = places;
    list_append(&places->candidates, &place->link);
    return true;
}

void place_give_up(struct place *place) {
    if (place->places == NULL)
        return;
    place->places->taken--;
    place->places = NULL;
    list_remove(&place->link);
}

void place_note_activity(struct place *place) {
    if (place->places == NULL)
        return;
    list_remove(&place->link);
    list_append(&place->places->candidates, &place->link);
}

void place_reconsider(struct place *place) {
    if (place->places != NULL && list_empty(&place->link))
        list_append(&place->places->candidates, &place->link);
}
