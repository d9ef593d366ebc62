#include "unit.h"

#include "base/yaml_doc.h"
#include "config/address.h"
#include "config/properties.h"

static struct error error;

static void expect_json(json_t *value, const char *expected) {
    assert_non_null(value);
    struct buf out = {0};
    jsonx_dump(&out, value, JSON_COMPACT);
    assert_str(buf_str(&out), expected);
    buf_free(&out);
    json_decref(value);
}

TEST(properties_follow_javas_syntax) {
    expect_json(properties_parse(STR("a=1\n b : 2\rc 3\r\nd\n#e=5\\\n!f\ng==#7\na=8"), &error),
                "{\"a\":\"8\",\"b\":\"2\",\"c\":\"3\",\"d\":\"\",\"g\":\"=#7\"}");
    expect_json(properties_parse(STR("a\\:b\\ c=x\\\\\ny=\\t\\.\\u00e9\\ud83d\\ude00"), &error),
                "{\"a:b c\":\"x\\\\\",\"y\":\"\\t.é😀\"}");
}

TEST(blanks_after_a_continuation_change_nothing) {
    expect_json(properties_parse(STR("a=1,\\  \r\n   2 \t\r\nb=3\\"), &error),
                "{\"a\":\"1,2\",\"b\":\"3\"}");
}

TEST(a_bad_escape_names_its_line) {
    assert_null(properties_parse(STR("a=1\\\n2\nstore=C:\\users"), &error));
    assert_contains(error.message, "line 3");
}

TEST(written_properties_are_ascii) {
    struct buf out = {0};
    properties_add(&out, STR("a b"), STR(" http://é😀\n\\ "));
    assert_str(buf_str(&out), "a\\u0020b=\\u0020http\\://\\u00E9\\uD83D\\uDE00\\n\\\\\\u0020\n");
    buf_free(&out);
}

TEST(yaml_scalars_follow_version_1_1) {
    expect_json(yaml_doc_parse(STR("[yes, Off, y, '1', 1_000, 0x10, 1.5, ~, 1.2.3]"), &error),
                "[true,false,\"y\",\"1\",1000,16,1.5,null,\"1.2.3\"]");
    expect_json(yaml_doc_parse(STR("# nothing\n"), &error), "{}");
}

TEST(yaml_aliases_and_merges_work) {
    expect_json(yaml_doc_parse(STR("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}"), &error),
                "{\"a\":{\"p\":1,\"q\":2},\"b\":{\"q\":3,\"p\":1}}");
}

TEST(yaml_that_expands_without_bound_is_refused) {
    struct buf text = {0};
    buf_add(&text, STR("l0: &l0 [x, x]\n"));
    for (int i = 1; i < 40; i++)
        buf_format(&text, "l%d: &l%d [*l%d, *l%d]\n", i, i, i - 1, i - 1);
    assert_null(yaml_doc_parse(buf_str(&text), &error));
    assert_contains(error.message, "aliases expanded");
    assert_null(yaml_doc_parse(STR("&a [*a]"), &error));
    buf_free(&text);
}

TEST(addresses_take_default_ports_and_refuse_paths) {
    struct address address;
    assert_true(address_parse(&address, STR("HTTPS://example.com"), 80, 443, &error));
    assert_true(address.tls && address.port == 443 && !address_is_local(&address));
    assert_true(address_parse(&address, STR("http://[::1]:9"), 80, 443, &error));
    assert_true(address.port == 9 && address_is_local(&address));
    static const char *const junk[] = {"127.0.0.1:80", "http://a:80/", "http://:80",
                                       "unix:", "http://a:65536"};
    for (size_t i = 0; i < COUNT_OF(junk); i++)
        assert_false(address_parse(&address, str_of(junk[i]), 80, 443, &error));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(properties_follow_javas_syntax),
        cmocka_unit_test(blanks_after_a_continuation_change_nothing),
        cmocka_unit_test(a_bad_escape_names_its_line),
        cmocka_unit_test(written_properties_are_ascii),
        cmocka_unit_test(yaml_scalars_follow_version_1_1),
        cmocka_unit_test(yaml_aliases_and_merges_work),
        cmocka_unit_test(yaml_that_expands_without_bound_is_refused),
        cmocka_unit_test(addresses_take_default_ports_and_refuse_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
