#include "unit.h"

#include "base/idmap.h"
#include "base/jsonx.h"
#include "base/random.h"
#include "base/text.h"
#include "base/url.h"
#include "request/headers.h"

TEST(integers_are_whole_and_in_range) {
    int64_t value = 0;
    assert_true(str_to_int(STR("-42"), &value));
    assert_int_equal(value, -42);
    assert_true(str_to_int(STR("+9223372036854775807"), &value));
    assert_int_equal(value, INT64_MAX);
    static const char *const junk[] = {"", "-", "1.5", " 1", "0x1", "9223372036854775808"};
    for (size_t i = 0; i < COUNT_OF(junk); i++)
        assert_false(str_to_int(str_of(junk[i]), &value));
}

TEST(the_id_map_agrees_with_a_plain_array) {
    enum {
        IDS = 300
    };
    static char held[IDS + 1];
    struct idmap map = {0};
    uint64_t random = 1;
    for (int i = 0; i < 100000; i++) {
        uint64_t id = 1 + random_next(&random) % IDS;
        assert_ptr_equal(idmap_get(&map, id), held[id] ? &held[id] : NULL);
        if (held[id])
            assert_ptr_equal(idmap_take(&map, id), &held[id]);
        else
            idmap_put(&map, id, &held[id]);
        held[id] = (char)!held[id];
    }
    idmap_free(&map);
}

static void expect_text(void (*add)(struct buf *, struct str), struct str input,
                        const char *expected) {
    struct buf out = {0};
    add(&out, input);
    assert_str(buf_str(&out), expected);
    buf_free(&out);
}

TEST(bad_utf8_is_replaced) {
    expect_text(text_add_utf8, STR("a\xC0\xAFz"), "a\uFFFD\uFFFDz");       /* Overlong. */
    expect_text(text_add_utf8, STR("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD"); /* A surrogate. */
    expect_text(text_add_utf8, STR("😀\xE2\x82"), "😀\uFFFD\uFFFD");
}

TEST(text_stays_on_its_line_and_in_its_quotes) {
    expect_text(text_add_printable, STR("a\r\nb\t\x1B[2J"), "a\\x0d\\x0ab\t\\x1b[2J");
    expect_text(text_add_json, STR("\"\\\n\xFF"), "\"\\\"\\\\\\u000a\uFFFD\"");
}

TEST(urls_decode_by_part) {
    struct arena arena = {0};
    struct str text;
    assert_true(url_decode(&arena, STR("a+%2Fb%41"), URL_PATH, &text));
    assert_str(text, "a+/bA");
    assert_true(url_decode(&arena, STR("a+b"), URL_QUERY, &text));
    assert_str(text, "a b");
    assert_false(url_decode(&arena, STR("a%4"), URL_PATH, &text));
    assert_false(url_decode(&arena, STR("%zz"), URL_QUERY, &text));
    assert_str(url_file_name(STR("https://example.com/a/m.mar?sig=x/y")), "m.mar");
    assert_str(url_file_name(STR("models/folder/")), "folder");
    arena_free(&arena);
}

TEST(headers_are_found_and_removed_in_any_case) {
    struct buf block = {0};
    headers_add(&block, STR("Key"), STR("1"));
    headers_add(&block, STR("Empty"), STR(""));
    headers_add(&block, STR("KEY"), STR("2"));
    assert_str(headers_get(buf_str(&block), "key"), "2");
    headers_remove(&block, "key");
    assert_null(headers_get(buf_str(&block), "key").ptr);
    assert_str(headers_get(buf_str(&block), "empty"), "");
    buf_free(&block);
}

TEST(lenient_json_reads_what_people_write) {
    struct error error;
    json_t *value = jsonx_parse_lenient(
        STR("{a:{1.0: {'it\\'s \"x\"': m.mar, n: -2, on: true,}}, // note\n b: [1,/*/ c */],}"),
        &error);
    struct buf out = {0};
    jsonx_dump(&out, value, JSON_COMPACT);
    assert_str(buf_str(&out),
               "{\"a\":{\"1.0\":{\"it's \\\"x\\\"\":\"m.mar\",\"n\":-2,\"on\":true}},\"b\":[1]}");
    json_decref(value);

    out.len = 0;
    for (int i = 0; i <= JSONX_DEPTH_MAX; i++)
        buf_add_char(&out, '[');
    assert_null(jsonx_parse_lenient(buf_str(&out), &error));
    assert_contains(error.message, "64 levels");
    assert_null(jsonx_parse_lenient(STR("{a: 'open}"), &error));
    buf_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_are_whole_and_in_range),
        cmocka_unit_test(the_id_map_agrees_with_a_plain_array),
        cmocka_unit_test(bad_utf8_is_replaced),
        cmocka_unit_test(text_stays_on_its_line_and_in_its_quotes),
        cmocka_unit_test(urls_decode_by_part),
        cmocka_unit_test(headers_are_found_and_removed_in_any_case),
        cmocka_unit_test(lenient_json_reads_what_people_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
