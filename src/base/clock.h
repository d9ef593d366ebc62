/* clock: the time of day. Durations come from uv_hrtime instead. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t clock_epoch_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
