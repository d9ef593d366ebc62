#include "unit.h"

#include "config/visible_gpus.h"

static void set_visible(const char *list) {
    assert_int_equal(setenv("CUDA_VISIBLE_DEVICES", list, 1), 0);
}

static void expect_name(uint32_t position, const char *expected) {
    struct buf name = {0};
    visible_gpus_add_name(&name, position);
    assert_str(buf_str(&name), expected);
    buf_free(&name);
}

TEST(without_the_variable_a_position_is_the_machines_index) {
    assert_int_equal(unsetenv("CUDA_VISIBLE_DEVICES"), 0);
    assert_int_equal(visible_gpus_count(), -1);
    assert_int_equal(visible_gpus_position(STR("3"), STR("GPU-dddd")), 3);
    assert_int_equal(visible_gpus_position(STR("No devices were found"), STR_NONE), -1);
    expect_name(3, "3");
}

TEST(the_list_ends_at_the_first_entry_that_names_no_device) {
    static const struct {
        const char *list;
        int count;
    } cases[] = {
        {"", 0},   {"-1", 0},     {"NoDevFiles", 0}, {"0", 1},
        {"0,", 1}, {"2,-1,0", 1}, {"0,,1", 1},       {" 1 , GPU-aa,MIG-bb", 3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set_visible(cases[i].list);
        assert_int_equal(visible_gpus_count(), cases[i].count);
    }
}

TEST(a_gpu_is_found_by_its_index_or_the_start_of_its_uuid) {
    set_visible("2, GPU-bb ,GPU-,-1,0");
    assert_int_equal(visible_gpus_position(STR("2"), STR("GPU-cccc")), 0);
    assert_int_equal(visible_gpus_position(STR("1"), STR("GPU-bbbb")), 1);
    assert_int_equal(visible_gpus_position(STR("0"), STR("GPU-aaaa")), -1);
    assert_int_equal(visible_gpus_position(STR("3"), STR("GPU-b")), -1);
}

TEST(a_worker_gets_the_servers_own_entry) {
    set_visible("7, GPU-bb ,MIG-cc");
    expect_name(0, "7");
    expect_name(1, "GPU-bb");
    expect_name(2, "MIG-cc");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_the_variable_a_position_is_the_machines_index),
        cmocka_unit_test(the_list_ends_at_the_first_entry_that_names_no_device),
        cmocka_unit_test(a_gpu_is_found_by_its_index_or_the_start_of_its_uuid),
        cmocka_unit_test(a_worker_gets_the_servers_own_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
