#include "unit.h"

#include "base/malloc_policy.h"
#include "base/units.h"

TEST(memory_is_kept_under_a_steady_load_and_returned_once_when_it_falls) {
    struct malloc_policy policy = {0};
    assert_false(malloc_policy_trim(&policy, 68 * MIB, GIB));
    assert_false(malloc_policy_trim(&policy, 68 * MIB, GIB));
    assert_false(malloc_policy_trim(&policy, 40 * MIB, GIB));
    assert_true(malloc_policy_trim(&policy, 39 * MIB, GIB));
    assert_false(malloc_policy_trim(&policy, 39 * MIB, GIB));
    assert_true(malloc_policy_trim(&policy, 0, GIB));
    assert_false(malloc_policy_trim(&policy, 0, GIB));
}

TEST(a_little_memory_is_kept_even_when_idle) {
    struct malloc_policy policy = {0};
    assert_false(malloc_policy_trim(&policy, 8 * MIB, GIB));
    assert_false(malloc_policy_trim(&policy, 0, GIB));
}

TEST(memory_is_returned_every_time_under_a_heavy_load) {
    struct malloc_policy policy = {0};
    assert_false(malloc_policy_trim(&policy, 25 * MIB, 100 * MIB));
    assert_true(malloc_policy_trim(&policy, 26 * MIB, 100 * MIB));
    assert_true(malloc_policy_trim(&policy, 26 * MIB, 100 * MIB));
    assert_false(malloc_policy_trim(&policy, 256 * MIB, 64 * GIB));
    assert_true(malloc_policy_trim(&policy, 257 * MIB, 64 * GIB));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_kept_under_a_steady_load_and_returned_once_when_it_falls),
        cmocka_unit_test(a_little_memory_is_kept_even_when_idle),
        cmocka_unit_test(memory_is_returned_every_time_under_a_heavy_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
