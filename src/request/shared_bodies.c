#include "request/shared_bodies.h"

#include "base/mem.h"
#include "base/memory_file.h"
#include "base/units.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define TOTAL_BYTES (64 * MIB)
#define BLOCK_BYTES (128 * KIB)
#define BLOCK_COUNT (TOTAL_BYTES / BLOCK_BYTES)
/* One body must not take the room of many. */
#define BODY_BYTES_MAX (TOTAL_BYTES / 4)

struct shared_bodies {
    char *bytes;
    int read_fd;
    /* For the first block of each body, the number of its blocks. Otherwise 0. */
    uint16_t taken[BLOCK_COUNT];
};

struct shared_bodies *shared_bodies_new(void) {
    int fd = -1;
    char *bytes = memory_file_new("flambeau-bodies", TOTAL_BYTES, &fd);
    if (bytes == NULL)
        return NULL;
    char *path = mem_format("/proc/self/fd/%d", fd);
    struct shared_bodies *bodies = mem_zeroed(sizeof *bodies);
    bodies->bytes = bytes;
    bodies->read_fd = open(path, O_RDONLY | O_CLOEXEC);
    free(path);
    close(fd);
    if (bodies->read_fd >= 0)
        return bodies;
    shared_bodies_free(bodies);
    return NULL;
}

void shared_bodies_free(struct shared_bodies *bodies) {
    if (bodies == NULL)
        return;
    munmap(bodies->bytes, TOTAL_BYTES);
    if (bodies->read_fd >= 0)
        close(bodies->read_fd);
    free(bodies);
}

/* Moves `*start` past any bodies, and returns the number of free blocks that begin there. */
static size_t next_gap(const struct shared_bodies *bodies, size_t *start) {
    while (*start < BLOCK_COUNT && bodies->taken[*start] > 0)
        *start += bodies->taken[*start];
    size_t end = *start;
    while (end < BLOCK_COUNT && bodies->taken[end] == 0)
        end++;
    return end - *start;
}

bool shared_bodies_suit(const struct shared_bodies *bodies, size_t size) {
    return bodies != NULL && size >= BLOCK_BYTES && size <= BODY_BYTES_MAX;
}

char *shared_bodies_take(struct shared_bodies *bodies, size_t size) {
    size_t wanted = (size + BLOCK_BYTES - 1) / BLOCK_BYTES;
    for (size_t start = 0, gap; (gap = next_gap(bodies, &start)) > 0; start += gap) {
        if (gap >= wanted) {
            bodies->taken[start] = (uint16_t)wanted;
            return bodies->bytes + start * BLOCK_BYTES;
        }
    }
    return NULL;
}

void shared_bodies_give_back(struct shared_bodies *bodies, const char *taken) {
    bodies->taken[(size_t)(taken - bodies->bytes) / BLOCK_BYTES] = 0;
}

void shared_bodies_trim(struct shared_bodies *bodies) {
    if (bodies == NULL)
        return;
    for (size_t start = 0, gap; (gap = next_gap(bodies, &start)) > 0; start += gap)
        memory_file_clear(bodies->bytes + start * BLOCK_BYTES, gap * BLOCK_BYTES);
}

int shared_bodies_fd(const struct shared_bodies *bodies) {
    return bodies->read_fd;
}

bool shared_bodies_find(const struct shared_bodies *bodies, struct str bytes, uint32_t *offset) {
    uintptr_t distance = (uintptr_t)bytes.ptr - (uintptr_t)bodies->bytes;
    *offset = (uint32_t)distance;
    return distance < TOTAL_BYTES;
}
