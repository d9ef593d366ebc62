#include "base/str.h"

#include "base/mem.h"

#include <ctype.h>

bool str_equal_nocase(struct str a, struct str b) {
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++) {
        if (tolower((unsigned char)a.ptr[i]) != tolower((unsigned char)b.ptr[i]))
            return false;
    }
    return true;
}

bool str_starts(struct str view, const char *prefix) {
    size_t len = strlen(prefix);
    return view.len >= len && str_is((struct str){view.ptr, len}, prefix);
}

bool str_starts_nocase(struct str view, const char *prefix) {
    size_t len = strlen(prefix);
    return view.len >= len && str_is_nocase((struct str){view.ptr, len}, prefix);
}

bool str_ends(struct str view, const char *suffix) {
    size_t len = strlen(suffix);
    return view.len >= len && str_is(str_skip(view, view.len - len), suffix);
}

bool str_ends_nocase(struct str view, const char *suffix) {
    size_t len = strlen(suffix);
    return view.len >= len && str_is_nocase(str_skip(view, view.len - len), suffix);
}

bool str_has(struct str view, char byte) {
    return view.len > 0 && memchr(view.ptr, byte, view.len) != NULL;
}

int str_compare(struct str a, struct str b) {
    size_t common = a.len < b.len ? a.len : b.len;
    int order = common > 0 ? memcmp(a.ptr, b.ptr, common) : 0;
    return order != 0 ? order : (a.len > b.len) - (a.len < b.len);
}

struct str str_trim(struct str view) {
    while (view.len > 0 && isspace((unsigned char)view.ptr[0]))
        view = str_skip(view, 1);
    while (view.len > 0 && isspace((unsigned char)view.ptr[view.len - 1]))
        view.len--;
    return view;
}

struct str str_before(struct str view, char separator) {
    return str_cut(&view, separator);
}

struct str str_after_last(struct str view, char separator) {
    const char *found = view.len > 0 ? memrchr(view.ptr, separator, view.len) : NULL;
    return found != NULL ? str_skip(view, (size_t)(found - view.ptr) + 1) : view;
}

struct str str_cut(struct str *rest, char separator) {
    struct str field = *rest;
    const char *found = field.len > 0 ? memchr(field.ptr, separator, field.len) : NULL;
    if (found == NULL) {
        *rest = STR_NONE;
        return field;
    }
    field.len = (size_t)(found - field.ptr);
    *rest = str_skip(*rest, field.len + 1);
    return field;
}

bool str_to_int(struct str view, int64_t *value) {
    bool negative = str_starts(view, "-");
    if (negative || str_starts(view, "+"))
        view = str_skip(view, 1);
    int64_t number = 0;
    for (size_t i = 0; i < view.len; i++) {
        if (!isdigit((unsigned char)view.ptr[i]) || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, view.ptr[i] - '0', &number))
            return false;
    }
    if (view.len == 0)
        return false;
    *value = negative ? -number : number;
    return true;
}

int str_hex_digit(char digit) {
    if (!isxdigit((unsigned char)digit))
        return -1;
    return digit <= '9' ? digit - '0' : tolower((unsigned char)digit) - 'a' + 10;
}

char *str_dup(struct str view) {
    if (view.ptr == NULL)
        return NULL;
    char *copy = mem_resize(NULL, view.len + 1);
    memcpy(copy, view.ptr, view.len);
    copy[view.len] = '\0';
    return copy;
}
