/* What every unit test includes. cmocka needs these four headers before its own. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "base/str.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_str(view, expected)                                                                 \
    do {                                                                                           \
        char *actual_text = str_dup(view);                                                         \
        assert_non_null(actual_text);                                                              \
        assert_string_equal(actual_text, expected);                                                \
        free(actual_text);                                                                         \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (strstr(text, part) == NULL)                                                            \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
    } while (0)
