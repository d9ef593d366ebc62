/* random: ids and names that do not repeat. Keys come from OpenSSL instead. */
#pragma once

#include <stdint.h>

enum {
    UUID_CHARS = 36
};

/* Steps a SplitMix64 generator. The same state gives the same numbers. */
uint64_t random_next(uint64_t *state);
/* Writes a version 4 UUID and a NUL. Each thread seeds itself from the kernel. */
void random_uuid(char out[UUID_CHARS + 1]);
