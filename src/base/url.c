#include "base/url.h"

#include "base/buf.h"
#include "base/strlist.h"

#include <ctype.h>

bool url_decode(struct arena *arena, struct str text, enum url_part part, struct str *decoded) {
    if (!str_has(text, '%') && (part == URL_PATH || !str_has(text, '+'))) {
        *decoded = text;
        return true;
    }
    char *out = arena_alloc(arena, text.len);
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.ptr[i];
        if (byte == '%') {
            int high = i + 2 < text.len ? str_hex_digit(text.ptr[i + 1]) : -1;
            int low = high >= 0 ? str_hex_digit(text.ptr[i + 2]) : -1;
            if (low < 0)
                return false;
            byte = (char)(high * 16 + low);
            i += 2;
        } else if (byte == '+' && part == URL_QUERY) {
            byte = ' ';
        }
        out[len++] = byte;
    }
    *decoded = (struct str){out, len};
    return true;
}

bool url_next_pair(struct str *query, struct str *name, struct str *value) {
    while (query->len > 0) {
        size_t len = 0;
        while (len < query->len && query->ptr[len] != '&' && query->ptr[len] != ';')
            len++;
        struct str pair = {query->ptr, len};
        *query = str_skip(*query, len < query->len ? len + 1 : len);
        if (len > 0) {
            *name = str_cut(&pair, '=');
            *value = pair.ptr != NULL ? pair : STR("");
            return true;
        }
    }
    return false;
}

bool url_is_http(struct str url) {
    return str_starts_nocase(url, "http://") || str_starts_nocase(url, "https://");
}

bool url_is_file(struct str url) {
    return str_starts_nocase(url, "file://");
}

struct str url_file_name(struct str url) {
    if (url_is_http(url) || url_is_file(url))
        url = str_before(str_before(url, '#'), '?');
    while (url.len > 1 && str_ends(url, "/"))
        url.len--;
    return str_after_last(url, '/');
}

static void add_canonical(struct buf *out, struct str text, enum url_part part) {
    struct arena arena = {0};
    struct str plain;
    if (!url_decode(&arena, text, URL_PATH, &plain))
        plain = text;
    for (size_t i = 0; i < plain.len; i++) {
        char byte = plain.ptr[i];
        if (isalnum((unsigned char)byte) || str_has(STR("-._~"), byte) ||
            (byte == '/' && part == URL_PATH))
            buf_add_char(out, byte);
        else
            buf_format(out, "%%%02X", (unsigned char)byte);
    }
    arena_free(&arena);
}

static void add_canonical_query(struct buf *out, struct str query) {
    struct strlist pairs = {0};
    while (query.len > 0) {
        struct str value = str_cut(&query, '&');
        struct buf pair = {0};
        add_canonical(&pair, str_cut(&value, '='), URL_QUERY);
        /* A space stands for "=" during the sort. It is below any byte of a name, so that "a" sorts
         * before "a-b". */
        buf_add_char(&pair, ' ');
        add_canonical(&pair, value, URL_QUERY);
        strlist_add(&pairs, "%s", buf_cstr(&pair));
        buf_free(&pair);
    }
    strlist_sort(&pairs);
    for (size_t i = 0; i < pairs.count; i++) {
        *strchr(pairs.items[i], ' ') = '=';
        buf_format(out, "%c%s", i == 0 ? '?' : '&', pairs.items[i]);
    }
    strlist_free(&pairs);
}

char *url_canonical(struct str url) {
    struct str query = str_before(url, '#');
    struct str path = str_cut(&query, '?');
    struct buf out = {0};
    for (int slashes = 0; slashes < 3; slashes++) { /* The scheme and the host. */
        buf_add(&out, str_cut(&path, '/'));
        buf_add_char(&out, '/');
    }
    add_canonical(&out, path, URL_PATH);
    add_canonical_query(&out, query);
    return buf_cstr(&out);
}
