/* mem: allocation that aborts when memory runs out. Check a client's sizes first. */
#pragma once

#include "base/check.h"

#include <stdarg.h>
#include <stdlib.h>

/* Release every result with free(). */
__attribute__((returns_nonnull)) void *mem_zeroed(size_t size);
__attribute__((returns_nonnull)) void *mem_resize(void *old, size_t size);
/* Gives NULL for NULL. */
char *mem_strdup(const char *text);
__attribute__((returns_nonnull)) char *mem_format(const char *format, ...) PRINTF_LIKE(1, 2);
__attribute__((returns_nonnull)) char *mem_vformat(const char *format, va_list args)
    PRINTF_LIKE(1, 0);
/* Frees `*place` and stores a copy of `text` there. */
void mem_replace(char **place, const char *text);
