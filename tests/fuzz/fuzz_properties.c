/* The input is a properties file, which must mean the same after we write it out again. It is also
 * a key and a value, which must come back from a line that we write. */
#include "fuzz.h"

#include "config/properties.h"

static void check_reads_as(struct buf *written, const json_t *expected) {
    for (size_t i = 0; i < written->len; i++)
        CHECK(written->ptr[i] == '\n' || (written->ptr[i] >= ' ' && written->ptr[i] <= '~'));
    struct error error;
    json_t *entries = properties_parse(buf_str(written), &error);
    CHECK(json_equal(entries, expected));
    json_decref(entries);
    buf_free(written);
}

static void check_file(struct str contents) {
    struct error error = {0};
    json_t *entries = properties_parse(contents, &error);
    CHECK((entries == NULL) == (error.message[0] != '\0'));
    if (entries == NULL)
        return;
    struct buf written = {0};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (entries, key, value)
        properties_add(&written, str_of(key), jsonx_str(value));
    check_reads_as(&written, entries);
    json_decref(entries);
}

static void check_pair(struct str input) {
    struct str key = str_cut(&input, '\0');
    struct str value = input.ptr != NULL ? str_before(input, '\0') : key;
    struct buf written = {0};
    properties_add(&written, key, value);
    json_t *name = jsonx_string(key);
    json_t *expected = json_pack("{so}", json_string_value(name), jsonx_string(value));
    check_reads_as(&written, expected);
    json_decref(expected);
    json_decref(name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_file((struct str){(const char *)data, size});
    check_pair((struct str){(const char *)data, size});
    return 0;
}
