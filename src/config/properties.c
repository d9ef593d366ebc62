#include "config/properties.h"

#include "base/text.h"

#include <ctype.h>

static struct str next_line(struct str *rest) {
    size_t len = 0;
    while (len < rest->len && rest->ptr[len] != '\n' && rest->ptr[len] != '\r')
        len++;
    struct str line = {rest->ptr, len};
    *rest = str_skip(*rest, len);
    *rest = str_skip(*rest, str_starts(*rest, "\r\n") ? 2 : (size_t)(rest->len > 0));
    return str_trim(line);
}

static bool continues(struct str line) {
    size_t backslashes = 0;
    while (backslashes < line.len && line.ptr[line.len - 1 - backslashes] == '\\')
        backslashes++;
    return backslashes % 2 == 1;
}

/* Takes a \uXXXX escape off the front of `*text`. */
static bool take_unit(struct str *text, uint32_t *unit) {
    if (text->len < 6 || !str_starts(*text, "\\u"))
        return false;
    *unit = 0;
    for (size_t i = 2; i < 6; i++) {
        int digit = str_hex_digit(text->ptr[i]);
        if (digit < 0)
            return false;
        *unit = *unit * 16 + (uint32_t)digit;
    }
    *text = str_skip(*text, 6);
    return true;
}

static bool unescape_unicode(struct buf *out, struct str *text) {
    uint32_t unit = 0;
    if (!take_unit(text, &unit) || unit == 0)
        return false;
    struct str after = *text;
    uint32_t low = 0;
    if (unit >> 10U == 0xD800 >> 10U && take_unit(&after, &low) && low >> 10U == 0xDC00 >> 10U) {
        unit = 0x10000 + ((unit & 0x3FFU) << 10U) + (low & 0x3FFU);
        *text = after;
    }
    text_encode(out, unit);
    return true;
}

static const char escape_letters[] = "tnrf";
static const char escape_bytes[] = "\t\n\r\f";

static bool unescape(struct buf *out, struct str text) {
    out->len = 0;
    while (text.len > 0) {
        if (str_starts(text, "\\u")) {
            if (!unescape_unicode(out, &text))
                return false;
            continue;
        }
        bool escaped = text.ptr[0] == '\\' && text.len > 1;
        char byte = text.ptr[escaped];
        const char *letter = escaped ? strchr(escape_letters, byte) : NULL;
        if (letter != NULL)
            byte = escape_bytes[letter - escape_letters];
        buf_add_char(out, byte);
        text = str_skip(text, 1 + (size_t)escaped);
    }
    return true;
}

static bool add_entry(json_t *entries, struct str line) {
    size_t end = 0;
    while (end < line.len && !isspace((unsigned char)line.ptr[end]) && line.ptr[end] != '=' &&
           line.ptr[end] != ':')
        end += line.ptr[end] == '\\' && end + 1 < line.len ? 2 : 1;
    struct str value = str_trim(str_skip(line, end));
    if (str_starts(value, "=") || str_starts(value, ":"))
        value = str_trim(str_skip(value, 1));
    struct buf key = {0};
    struct buf text = {0};
    bool ok = unescape(&key, (struct str){line.ptr, end}) && unescape(&text, value);
    if (ok)
        json_object_set_new(entries, buf_cstr(&key), jsonx_string(buf_str(&text)));
    buf_free(&key);
    buf_free(&text);
    return ok;
}

static bool parse_lines(json_t *entries, struct str rest, struct error *error) {
    if (str_has(rest, '\0'))
        return error_set(error, ERROR_BAD_REQUEST, "it holds NUL bytes; save it as UTF-8 text");
    struct buf joined = {0};
    bool ok = true;
    for (size_t number = 1; ok && rest.len > 0; number++) {
        struct str line = next_line(&rest);
        if (line.len == 0 || line.ptr[0] == '#' || line.ptr[0] == '!')
            continue;
        joined.len = 0;
        for (; continues(line); line = next_line(&rest), number++)
            buf_add_bytes(&joined, line.ptr, line.len - 1);
        buf_add(&joined, line);
        if (joined.len > 0 && !add_entry(entries, buf_str(&joined)))
            ok = error_set(error, ERROR_BAD_REQUEST,
                           "line %zu has a malformed \\uXXXX escape; write a backslash as \\\\",
                           number);
    }
    buf_free(&joined);
    return ok;
}

json_t *properties_parse(struct str contents, struct error *error) {
    struct buf text = {0};
    json_t *entries = json_object();
    bool ok = text_add_file(&text, contents, error) && parse_lines(entries, buf_str(&text), error);
    buf_free(&text);
    if (ok)
        return entries;
    json_decref(entries);
    return NULL;
}

static void add_escaped(struct buf *out, struct str text, bool is_key) {
    for (size_t i = 0; i < text.len;) {
        uint32_t point = 0;
        size_t len = text_decode(str_skip(text, i), &point);
        point = len > 0 ? point : 0xFFFD;
        const char *control = point > 0 && point < ' ' ? strchr(escape_bytes, (int)point) : NULL;
        bool fragile_blank = point == ' ' && (is_key || i == 0 || i + 1 == text.len);
        if (control != NULL)
            buf_format(out, "\\%c", escape_letters[control - escape_bytes]);
        else if (point > 0xFFFF)
            buf_format(out, "\\u%04X\\u%04X", 0xD7C0 + (point >> 10U), 0xDC00 + (point & 0x3FFU));
        else if (point < ' ' || point > '~' || fragile_blank)
            buf_format(out, "\\u%04X", point);
        else if (str_has(STR("\\:=#!"), (char)point))
            buf_format(out, "\\%c", (char)point);
        else
            buf_add_char(out, (char)point);
        i += len > 0 ? len : 1;
    }
}

void properties_add(struct buf *out, struct str key, struct str value) {
    add_escaped(out, key, true);
    buf_add_char(out, '=');
    add_escaped(out, value, false);
    buf_add_char(out, '\n');
}
