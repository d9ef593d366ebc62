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

/* One way to write a file whose only value is `expected`: the bytes at the file's start, those of
 * the value, and those at the file's end. The syntax around the value is in `units`. */
struct encoded_file {
    enum {
        BYTES,
        UTF16_LE,
        UTF16_BE
    } units;
    struct str start;
    struct str value;
    struct str end;
    const char *expected;
};

static void add_ascii(struct buf *out, const struct encoded_file *file, const char *text) {
    for (; *text != '\0'; text++) {
        buf_add_bytes(out, "", file->units == UTF16_BE);
        buf_add_char(out, *text);
        buf_add_bytes(out, "", file->units == UTF16_LE);
    }
}

static void expect_in_each_format(const struct encoded_file *file) {
    static const struct {
        json_t *(*parse)(struct str, struct error *);
        const char *before;
        const char *after;
    } formats[] = {
        {properties_parse, "a=", "\r\nb=c\r\n"},
        {yaml_doc_parse, "a: ", "\r\nb: c\r\n"},
        {jsonx_parse_lenient, "{\"a\": \"", "\", \"b\": \"c\"}\r\n"},
    };
    char *expected = mem_format("{\"a\":\"%s\",\"b\":\"c\"}", file->expected);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct buf bytes = {0};
        buf_add(&bytes, file->start);
        add_ascii(&bytes, file, formats[i].before);
        buf_add(&bytes, file->value);
        add_ascii(&bytes, file, formats[i].after);
        buf_add(&bytes, file->end);
        expect_json(formats[i].parse(buf_str(&bytes), &error), expected);
        buf_free(&bytes);
    }
    free(expected);
}

TEST(every_format_opens_in_every_encoding) {
    const struct str utf8_bom = STR("\xEF\xBB\xBF");
    const struct encoded_file files[] = {
        {BYTES, STR(""), STR("é€😀"), STR(""), "é€😀"},
        {BYTES, utf8_bom, STR("é€😀"), STR(""), "é€😀"},
        {BYTES, STR(""), STR("caf\xE9\xFF"), STR(""), "caféÿ"},
        {UTF16_LE, STR("\xFF\xFE"), STR("\xE9\0\xAC\x20\x3D\xD8\x00\xDE"), STR(""), "é€😀"},
        {UTF16_BE, STR("\xFE\xFF"), STR("\0\xE9\x20\xAC\xD8\x3D\xDE\x00"), STR(""), "é€😀"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        expect_in_each_format(&files[i]);
}

TEST(files_that_another_tool_has_damaged_still_open) {
    const struct encoded_file files[] = {
        /* A second byte-order mark, and one in front of Latin-1. */
        {BYTES, STR("\xEF\xBB\xBF\xEF\xBB\xBF"), STR("é"), STR(""), "é"},
        {BYTES, STR("\xEF\xBB\xBF"), STR("\xE9"), STR(""), "é"},
        /* One byte that is not UTF-8 makes the whole file Latin-1. */
        {BYTES, STR(""), STR("é\xE9"), STR(""), "Ã©é"},
        /* UTF-16 to which a one-byte newline was added, or that ends in half a surrogate pair. */
        {UTF16_LE, STR("\xFF\xFE"), STR("\xE9\0"), STR("\n"), "é"},
        {UTF16_BE, STR("\xFE\xFF"), STR("\0\xE9"), STR("\xD8\x3D"), "é"},
        /* A pair's first half alone is dropped, and its second half alone is replaced. */
        {UTF16_LE, STR("\xFF\xFE"), STR("\x3D\xD8x\0\x00\xDEy\0"), STR(""), "x\uFFFDy"},
        {UTF16_BE, STR("\xFE\xFF"), STR("\xDE\x00\xD8\x3D\xD8\x3D\xDE\x00"), STR(""), "\uFFFD😀"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        expect_in_each_format(&files[i]);
}

TEST(a_byte_order_mark_alone_is_an_empty_file) {
    static const char *const marks[] = {"\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF"};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        expect_json(properties_parse(str_of(marks[i]), &error), "{}");
        expect_json(yaml_doc_parse(str_of(marks[i]), &error), "{}");
    }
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
        cmocka_unit_test(every_format_opens_in_every_encoding),
        cmocka_unit_test(files_that_another_tool_has_damaged_still_open),
        cmocka_unit_test(a_byte_order_mark_alone_is_an_empty_file),
        cmocka_unit_test(addresses_take_default_ports_and_refuse_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
