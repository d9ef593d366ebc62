#include "base/malloc_policy.h"

#include "base/units.h"

#include <malloc.h>

/* A smaller block comes from the heap, where it can be reused. A larger one gets a mapping of its
 * own, which goes back to the kernel when the block is freed. */
#define HEAP_BLOCK_BYTES_MAX (8 * MIB)
/* malloc shrinks the heap by itself only when this much is free at the heap's end. */
#define KEPT_BYTES_MAX (256 * MIB)
/* So little unused memory is not worth returning. */
#define SPARE_BYTES (8 * MIB)

void malloc_policy_init(struct malloc_policy *policy) {
    *policy = (struct malloc_policy){0};
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, (int)HEAP_BLOCK_BYTES_MAX);
    mallopt(M_TRIM_THRESHOLD, (int)KEPT_BYTES_MAX);
#endif
}

bool malloc_policy_trim(struct malloc_policy *policy, uint64_t peak_bytes, uint64_t limit_bytes) {
    policy->kept_bytes = max_u64(policy->kept_bytes, peak_bytes);
    /* Much more is kept than the present load needs. */
    bool load_fell = policy->kept_bytes > peak_bytes * 3 / 2 + SPARE_BYTES;
    /* Under a heavy load, freed bodies leave holes between live ones. A larger body fits none of
     * the holes, so the process would grow well beyond the limit if their pages were kept. */
    bool load_is_heavy = peak_bytes > min_u64(KEPT_BYTES_MAX, limit_bytes / 4);
    if (!load_fell && !load_is_heavy)
        return false;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    policy->kept_bytes = 0;
    return true;
}
