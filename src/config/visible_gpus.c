#include "config/visible_gpus.h"

#include <stdlib.h>

/* Absent if the variable is not set. */
static struct str read_list(void) {
    return str_of(getenv("CUDA_VISIBLE_DEVICES"));
}

/* Takes the next entry off `*rest`. Returns false where the list ends. */
static bool next_entry(struct str *rest, struct str *entry) {
    if (rest->ptr == NULL)
        return false;
    *entry = str_trim(str_cut(rest, ','));
    int64_t index = -1;
    return str_starts(*entry, "GPU-") || str_starts(*entry, "MIG-") ||
           (str_to_int(*entry, &index) && index >= 0);
}

int64_t visible_gpus_count(void) {
    struct str rest = read_list();
    if (rest.ptr == NULL)
        return -1;
    int64_t count = 0;
    for (struct str entry; next_entry(&rest, &entry);)
        count++;
    return count;
}

/* CUDA accepts the start of a UUID in place of the whole. */
static bool abbreviates(struct str entry, struct str uuid) {
    return entry.len > strlen("GPU-") && entry.len <= uuid.len &&
           str_equal(entry, (struct str){uuid.ptr, entry.len});
}

static bool is_listed(struct str entry, struct str listing) {
    while (listing.ptr != NULL) {
        struct str line = str_cut(&listing, '\n');
        struct str index = str_trim(str_cut(&line, ','));
        if (str_equal(entry, index) || abbreviates(entry, str_trim(line)))
            return true;
    }
    return false;
}

uint32_t visible_gpus_count_listed(struct str listing, struct str *missing) {
    struct str rest = read_list();
    uint32_t count = 0;
    for (struct str entry; next_entry(&rest, &entry); count++) {
        /* The listing has whole GPUs only, so a MIG instance is taken on trust. */
        if (!str_starts(entry, "MIG-") && !is_listed(entry, listing)) {
            *missing = entry;
            break;
        }
    }
    return count;
}

int64_t visible_gpus_position(struct str index, struct str uuid) {
    struct str rest = read_list();
    int64_t position = 0;
    if (rest.ptr == NULL)
        return str_to_int(index, &position) ? position : -1;
    for (struct str entry; next_entry(&rest, &entry); position++) {
        if (str_equal(entry, index) || abbreviates(entry, uuid))
            return position;
    }
    return -1;
}

void visible_gpus_add_name(struct buf *out, uint32_t position) {
    struct str rest = read_list();
    struct str entry;
    for (uint32_t i = 0; next_entry(&rest, &entry); i++) {
        if (i == position) {
            buf_add(out, entry);
            return;
        }
    }
    buf_add_uint(out, position);
}
