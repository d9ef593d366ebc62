#include "base/mem.h"

#include <stdio.h>
#include <string.h>

void *mem_zeroed(size_t size) {
    void *memory = calloc(1, size > 0 ? size : 1);
    CHECK(memory != NULL);
    return memory;
}

void *mem_resize(void *old, size_t size) {
    void *memory = realloc(old, size > 0 ? size : 1);
    CHECK(memory != NULL);
    return memory;
}

char *mem_strdup(const char *text) {
    if (text == NULL)
        return NULL;
    char *copy = strdup(text);
    CHECK(copy != NULL);
    return copy;
}

char *mem_vformat(const char *format, va_list args) {
    char *text = NULL;
    CHECK(vasprintf(&text, format, args) >= 0);
    return text;
}

char *mem_format(const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = mem_vformat(format, args);
    va_end(args);
    return text;
}

void mem_replace(char **place, const char *text) {
    char *copy = mem_strdup(text);
    free(*place);
    *place = copy;
}
