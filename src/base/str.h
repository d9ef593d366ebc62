/* str: borrowed views of bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Borrowed, and not NUL-terminated. A NULL `ptr` means "absent", which differs from empty. */
struct str {
    const char *ptr;
    size_t len;
};

#define STR(literal) ((struct str){"" literal, sizeof(literal) - 1})
#define STR_NONE ((struct str){NULL, 0})
/* The two arguments of "%.*s". */
#define STR_ARG(view) (int)(view).len, (view).ptr != NULL ? (view).ptr : ""

static inline struct str str_of(const char *text) {
    return (struct str){text, text != NULL ? strlen(text) : 0};
}

static inline bool str_equal(struct str a, struct str b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

static inline bool str_is(struct str view, const char *text) {
    return str_equal(view, str_of(text));
}

/* The view without its first `count` bytes, which it must have. */
static inline struct str str_skip(struct str view, size_t count) {
    return count == 0 ? view : (struct str){view.ptr + count, view.len - count};
}

/* "nocase" ignores the case of ASCII letters. */
bool str_equal_nocase(struct str a, struct str b);

static inline bool str_is_nocase(struct str view, const char *text) {
    struct str other = str_of(text);
    return view.len == other.len && str_equal_nocase(view, other);
}

bool str_starts(struct str view, const char *prefix);
bool str_starts_nocase(struct str view, const char *prefix);
bool str_ends(struct str view, const char *suffix);
bool str_ends_nocase(struct str view, const char *suffix);
bool str_has(struct str view, char byte);
/* Orders by bytes, as strcmp does. */
int str_compare(struct str a, struct str b);

struct str str_trim(struct str view);
/* The whole view when `separator` is not in it. */
struct str str_before(struct str view, char separator);
struct str str_after_last(struct str view, char separator);
/* Returns the text before the first `separator` and leaves what follows it in `*rest`, which
 * becomes absent when there was no separator. So `while (rest.ptr != NULL)` visits each field. */
struct str str_cut(struct str *rest, char separator);

/* Decimal with an optional sign, and nothing else. */
bool str_to_int(struct str view, int64_t *value);
/* The digit's value, or -1. */
int str_hex_digit(char digit);
/* A NUL-terminated copy for the caller to free, or NULL for an absent view. */
char *str_dup(struct str view);
