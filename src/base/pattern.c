#include "base/pattern.h"

#include "base/mem.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct pattern {
    pcre2_code *code;
};

struct pattern *pattern_new(struct str source, bool ignore_case, struct error *error) {
    uint32_t options = PCRE2_ANCHORED | PCRE2_ENDANCHORED | (ignore_case ? PCRE2_CASELESS : 0);
    int problem = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source.ptr, source.len, options, &problem, &offset, NULL);
    if (code == NULL) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(problem, reason, sizeof reason);
        error_set(error, ERROR_BAD_REQUEST, "\"%.*s\" is not a regular expression: %s",
                  STR_ARG(source), (const char *)reason);
        return NULL;
    }
    struct pattern *pattern = mem_zeroed(sizeof *pattern);
    pattern->code = code;
    return pattern;
}

bool pattern_matches(const struct pattern *pattern, struct str text) {
    if (pattern == NULL)
        return false;
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    CHECK(match != NULL);
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)text.ptr, text.len, 0, 0, match, NULL);
    pcre2_match_data_free(match);
    return result >= 0;
}

void pattern_free(struct pattern *pattern) {
    if (pattern == NULL)
        return;
    pcre2_code_free(pattern->code);
    free(pattern);
}
