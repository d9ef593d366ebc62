#include "worker/answer_slots.h"

#include "base/list.h"
#include "base/memory_file.h"
#include "worker/layout.h"

#include <stdatomic.h>
#include <sys/mman.h>

#define TOTAL_BYTES ((size_t)WIRE_SLOT_COUNT * WIRE_SLOT_BYTES)

struct slot {
    struct blob blob; /* It has no references while the slot is the worker's. */
    struct answer_slots *all;
};

struct answer_slots {
    char *bytes;
    unsigned refs;
    bool has_worker;
    struct slot slots[WIRE_SLOT_COUNT];
};

struct answer_slots *answer_slots_new(int *fd) {
    char *bytes = memory_file_new("flambeau-answers", TOTAL_BYTES, fd);
    if (bytes == NULL)
        return NULL;
    struct answer_slots *slots = mem_zeroed(sizeof *slots);
    slots->bytes = bytes;
    slots->refs = 1;
    slots->has_worker = true;
    return slots;
}

static void unref(struct answer_slots *slots) {
    if (--slots->refs == 0) {
        munmap(slots->bytes, TOTAL_BYTES);
        free(slots);
    } else if (!slots->has_worker) {
        /* One client that is slow to read must not keep the memory of all the slots. */
        answer_slots_trim(slots);
    }
}

void answer_slots_free(struct answer_slots *slots) {
    if (slots == NULL)
        return;
    slots->has_worker = false;
    unref(slots);
}

static void on_released(struct blob *blob) {
    atomic_store((atomic_char *)(blob->bytes - WIRE_SLOT_MARK_BYTES), 0);
    unref(CONTAINER_OF(blob, struct slot, blob)->all);
}

struct blob *answer_slots_take(struct answer_slots *slots, uint32_t index) {
    if (index >= WIRE_SLOT_COUNT || slots->slots[index].blob.refs > 0)
        return NULL;
    slots->refs++;
    slots->slots[index] = (struct slot){
        .blob = {.refs = 1,
                 .bytes = slots->bytes + (size_t)index * WIRE_SLOT_BYTES + WIRE_SLOT_MARK_BYTES,
                 .size = WIRE_SLOT_BYTES - WIRE_SLOT_MARK_BYTES,
                 .on_released = on_released},
        .all = slots};
    return &slots->slots[index].blob;
}

bool answer_slots_trim(struct answer_slots *slots) {
    for (size_t i = 0; i < WIRE_SLOT_COUNT; i++) {
        if (slots->slots[i].blob.refs == 0)
            memory_file_clear(slots->bytes + i * WIRE_SLOT_BYTES, WIRE_SLOT_BYTES);
    }
    return slots->refs == 1;
}
