/* units: sizes, durations, and arithmetic on them. */
#pragma once

#include <stdint.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NEVER_NS UINT64_MAX

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* Converts `count` units of `unit_ns` each to nanoseconds. A negative count gives zero. */
static inline uint64_t to_ns(int64_t count, uint64_t unit_ns) {
    return count > 0 ? (uint64_t)count * unit_ns : 0;
}
