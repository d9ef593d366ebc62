#include "base/mem.h"
#include "base/text.h"
#include "metrics/internal.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void exposition_add_name(struct buf *out, const char *name) {
    if (name[0] == '\0' || isdigit((unsigned char)name[0]))
        buf_add_char(out, '_');
    for (; *name != '\0'; name++)
        buf_add_bytes(out, isalnum((unsigned char)*name) ? name : "_", 1);
}

static void add_escaped(struct buf *out, const char *text, bool quoted) {
    struct buf clean = {0};
    text_add_utf8(&clean, str_of(text));
    for (size_t i = 0; i < clean.len; i++) {
        char byte = clean.ptr[i];
        if (byte == '\\' || byte == '\n' || (byte == '"' && quoted))
            buf_add_char(out, '\\');
        buf_add_bytes(out, byte == '\n' ? "n" : &byte, 1);
    }
    buf_free(&clean);
}

void exposition_add_label(struct buf *out, const char *name, const char *value) {
    exposition_add_name(out, name);
    buf_add(out, STR("=\""));
    add_escaped(out, value, true);
    buf_add(out, STR("\","));
}

/* Writes the fewest digits that read back as `value`, and returns their decimal exponent. */
static long shortest_digits(double value, char digits[32]) {
    for (int precision = 14; precision <= 16; precision++) {
        (void)snprintf(digits, 32, "%.*e", precision, value);
        if (strtod(digits, NULL) == value)
            break;
    }
    char *end = strchr(digits, 'e');
    long exponent = strtol(end + 1, NULL, 10);
    while (end[-1] == '0' && end[-2] != '.')
        end--;
    *end = '\0';
    return exponent;
}

void exposition_add_number(struct buf *out, double value) {
    if (value >= 0 && value < 1e7 && value == floor(value)) {
        buf_add_uint(out, (uint64_t)value);
        buf_add(out, STR(".0"));
    } else if (isnan(value)) {
        buf_add(out, STR("NaN"));
    } else if (isinf(value)) {
        buf_add(out, value > 0 ? STR("+Inf") : STR("-Inf"));
    } else {
        char digits[32];
        long exponent = shortest_digits(value, digits);
        long decimals = (long)strlen(strchr(digits, '.') + 1) - exponent;
        if (exponent < 0 && str_ends(str_of(digits), ".0"))
            decimals--;
        if (exponent < -3 || exponent >= 7)
            buf_format(out, "%sE%ld", digits, exponent);
        else
            buf_format(out, "%.*f", decimals > 1 ? (int)decimals : 1, value);
    }
}

struct page {
    struct buf *out;
    const json_t *names;
    const struct metric_family *family;
    bool introduced;
};

static void introduce(struct page *page) {
    const struct metric_family *family = page->family;
    const char *type = metric_type_names[family->type];
    buf_format(page->out, "# HELP %s ", family->exposed_name);
    if (family->origin != METRIC_FLAMBEAU)
        buf_format(page->out, "Torchserve prometheus %s metric with unit: ", type);
    add_escaped(page->out, family->unit, false);
    buf_format(page->out, "\n# TYPE %s %s\n", family->exposed_name, type);
    page->introduced = true;
}

static void add_sample(struct page *page, struct metric_series *series, const char *suffix,
                       const double *bound, double value) {
    struct buf *out = page->out;
    if (page->names != NULL) {
        char *name = mem_format("%s%s", page->family->exposed_name, suffix);
        bool wanted = json_object_get(page->names, name) != NULL;
        free(name);
        if (!wanted)
            return;
    }
    if (!page->introduced)
        introduce(page);
    series->shown = series->takers == 0;
    buf_add(out, str_of(page->family->exposed_name));
    buf_add(out, str_of(suffix));
    if (series->labels[0] != '\0' || bound != NULL) {
        buf_add_char(out, '{');
        buf_add(out, str_of(series->labels));
        if (bound != NULL) {
            buf_add(out, STR("le=\""));
            exposition_add_number(out, *bound);
            buf_add(out, STR("\","));
        }
        buf_add_char(out, '}');
    }
    buf_add_char(out, ' ');
    exposition_add_number(out, value);
    buf_add_char(out, '\n');
}

static void add_series(struct page *page, struct metric_series *series) {
    const struct metric_family *family = page->family;
    if (family->type != METRIC_HISTOGRAM) {
        add_sample(page, series, "", NULL, series->value);
        return;
    }
    uint64_t count = 0;
    for (size_t i = 0; i <= family->bound_count; i++) {
        count += series->buckets[i];
        double bound = i < family->bound_count ? family->bounds[i] : (double)INFINITY;
        add_sample(page, series, "_bucket", &bound, (double)count);
    }
    add_sample(page, series, "_count", NULL, (double)count);
    add_sample(page, series, "_sum", NULL, series->value);
}

void metrics_expose(struct metrics *metrics, const json_t *names, struct buf *out) {
    for (size_t i = 0; i < metrics->family_count; i++) {
        struct page page = {.out = out, .names = names, .family = metrics->families[i]};
        if (names == NULL)
            introduce(&page);
        LIST_EACH (link, &page.family->series)
            add_series(&page, CONTAINER_OF(link, struct metric_series, link));
    }
    metrics_remove_shown(metrics);
}
