/* malloc_policy: when memory that large bodies have freed goes back to the kernel.
 *
 * By default, glibc returns a large block to the kernel as soon as it is freed. The next large body
 * then takes a page fault for every 4 KiB, which costs more than receiving those bytes. So malloc
 * is told to keep freed memory for reuse, and a periodic check returns it when it no longer helps.
 *
 * With another C library, this changes nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct malloc_policy {
    /* The most that bodies have held at once since memory was last returned. It stands in for what
     * malloc is keeping. */
    uint64_t kept_bytes;
};

/* Makes malloc keep freed memory, in the whole process. */
void malloc_policy_init(struct malloc_policy *policy);
/* Call this periodically. `peak_bytes` is the most that bodies have held at once since the last
 * call, and `limit_bytes` the most that they may. Tells whether it returned the freed memory. */
bool malloc_policy_trim(struct malloc_policy *policy, uint64_t peak_bytes, uint64_t limit_bytes);
