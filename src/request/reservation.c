#include "request/reservation.h"

#include "request/request.h"

#define SLOW_TICKS 2

/* The budget must have a reservation. */
static struct request *oldest(const struct budget *budget) {
    return CONTAINER_OF(budget->reservations.next, struct request, reservation.link);
}

static void revoke_one(struct request *request) {
    size_t kept_bytes = request->body.capacity - request->reservation.bytes;
    reservation_reduce(request, request->reservation.bytes);
    buf_resize(&request->body, kept_bytes); /* This moves a shared body to the heap. */
    if (request->shared_body != NULL)
        shared_bodies_give_back(request->budget->shared, request->shared_body);
    request->shared_body = NULL;
}

static void make_room(struct budget *budget, uint64_t bytes) {
    while (budget->reserved_bytes > 0 && !budget_has_room(budget, budget->reserved_bytes + bytes))
        revoke_one(oldest(budget));
}

static char *take_shared_memory(struct budget *budget, size_t size) {
    if (!shared_bodies_suit(budget->shared, size))
        return NULL;
    char *memory = shared_bodies_take(budget->shared, size);
    while (memory == NULL && budget->reserved_bytes > 0 &&
           budget->ticks - oldest(budget)->reservation.tick >= SLOW_TICKS) {
        revoke_one(oldest(budget));
        memory = shared_bodies_take(budget->shared, size);
    }
    return memory;
}

void reservation_make(struct request *request, size_t capacity) {
    struct budget *budget = request->budget;
    CHECK(!request->reservation.made && capacity > request->body.capacity);
    uint64_t bytes = capacity - request->body.capacity;
    make_room(budget, bytes);
    request->shared_body = take_shared_memory(budget, capacity);
    if (request->shared_body != NULL)
        buf_borrow(&request->body, request->shared_body, capacity);
    else
        buf_resize(&request->body, capacity);
    request->reservation =
        (struct reservation){.bytes = bytes, .tick = budget->ticks, .made = true};
    if (budget->reserved_bytes == 0)
        list_init(&budget->reservations);
    list_append(&budget->reservations, &request->reservation.link);
    budget->reserved_bytes += bytes;
}

void reservation_reduce(struct request *request, uint64_t bytes) {
    struct reservation *reservation = &request->reservation;
    CHECK(bytes <= reservation->bytes);
    reservation->bytes -= bytes;
    request->budget->reserved_bytes -= bytes;
    if (bytes > 0 && reservation->bytes == 0)
        list_remove(&reservation->link);
}

void reservations_fit(struct budget *budget) {
    make_room(budget, 0);
}

void reservations_tick(struct budget *budget) {
    budget->ticks++;
    reservations_fit(budget); /* Answers may have used up the budget since the last body came. */
}
