#include "onnx/element.h"

#include "base/json_scan.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>

enum {
    SIGN_16 = 0x8000,
    DIGITS_MAX = 19, /* Any number with this many digits fits in 64 bits. */
};

/* A 16-bit floating-point format. */
struct narrow {
    int fraction_bits;
    int bias;
};

static struct narrow narrow_of(const struct tensor_type *type) {
    return type->name[0] == 'B' ? (struct narrow){7, 127} : (struct narrow){10, 15};
}

/* Rounds to the nearest, and to even from half way. False if a finite number is too large. */
static bool to_narrow(struct narrow format, double number, uint16_t *bits) {
    int infinity = (2 * format.bias + 1) << format.fraction_bits;
    int magnitude = isnan(number) ? infinity | 1 << (format.fraction_bits - 1) : infinity;
    if (isfinite(number)) {
        int lowest = 1 - format.bias;
        int exponent = fabs(number) < ldexp(1, lowest) ? lowest : ilogb(number);
        int steps = (int)nearbyint(ldexp(fabs(number), format.fraction_bits - exponent));
        magnitude = ((exponent - lowest) << format.fraction_bits) + steps;
    }
    *bits = (uint16_t)(magnitude | (signbit(number) ? SIGN_16 : 0));
    return !isfinite(number) || magnitude < infinity;
}

static double from_narrow(struct narrow format, uint16_t bits) {
    int one = 1 << format.fraction_bits;
    int exponent = (bits & ~SIGN_16) >> format.fraction_bits;
    int fraction = bits & (one - 1);
    double magnitude = 0;
    if (exponent == 2 * format.bias + 1)
        magnitude = fraction == 0 ? INFINITY : NAN;
    else if (exponent == 0)
        magnitude = ldexp(fraction, 1 - format.bias - format.fraction_bits);
    else
        magnitude = ldexp(one + fraction, exponent - format.bias - format.fraction_bits);
    return bits & SIGN_16 ? -magnitude : magnitude;
}

double element_real(const struct tensor_type *type, const char *bytes) {
    union {
        uint16_t bits;
        float single;
        double full;
    } element;
    memcpy(&element, bytes, type->element_bytes);
    if (type->element_bytes == sizeof element.bits)
        return from_narrow(narrow_of(type), element.bits);
    return type->element_bytes == sizeof element.single ? element.single : element.full;
}

/* Parses a plain decimal that will become a float, several times faster than strtod. The result may
 * be off by two units in a double's last place, so this returns false where that could change which
 * float is nearest. */
static bool parse_for_single(struct str text, double *number) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    bool is_negative = text.ptr[0] == '-';
    uint64_t digits = 0;
    size_t digit_count = 0;
    size_t decimals = 0;
    for (size_t i = is_negative; i < text.len; i++) {
        char byte = text.ptr[i];
        if (byte == '.') {
            decimals = text.len - i - 1;
            continue;
        }
        if (byte < '0' || byte > '9' || digit_count == DIGITS_MAX)
            return false;
        digits = digits * 10 + (uint64_t)(byte - '0');
        digit_count += digits > 0;
    }
    if (decimals >= COUNT_OF(powers))
        return false;
    *number = (double)digits / (is_negative ? -powers[decimals] : powers[decimals]);
    uint64_t bits = 0;
    memcpy(&bits, number, sizeof bits);
    /* A float's fraction has 29 bits fewer than a double's. */
    int64_t half_way = INT64_C(1) << 28U;
    return llabs((int64_t)(bits % (uint64_t)(2 * half_way)) - half_way) > 4;
}

static bool parse_real(const struct tensor_type *type, struct str text, struct buf *raw) {
    double number = 0;
    if (type->element_bytes != sizeof(float) || !parse_for_single(text, &number)) {
        /* `text` has no NUL, but the JSON punctuation that follows it stops strtod. */
        char *end = NULL;
        number = strtod(text.ptr, &end);
        if (end != text.ptr + text.len || (isinf(number) && !str_ends(text, "Infinity")))
            return false;
    }
    if (type->element_bytes == sizeof number) {
        buf_add_bytes(raw, &number, sizeof number);
        return true;
    }
    if (type->element_bytes == sizeof(float)) {
        float single = (float)number;
        buf_add_bytes(raw, &single, sizeof single);
        return !isinf(single) || isinf(number);
    }
    uint16_t bits = 0;
    bool fits = to_narrow(narrow_of(type), number, &bits);
    buf_add_bytes(raw, &bits, sizeof bits);
    return fits;
}

/* Takes 3.0 as well as 3, as long as a double holds it exactly. */
static bool parse_magnitude(struct str text, uint64_t *magnitude) {
    *magnitude = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] < '0' || text.ptr[i] > '9') {
            double number = i > 0 ? strtod(text.ptr, NULL) : NAN;
            if (!(number < 0x1p53) || number != floor(number))
                return false;
            *magnitude = (uint64_t)number;
            return true;
        }
        if (__builtin_mul_overflow(*magnitude, 10, magnitude) ||
            __builtin_add_overflow(*magnitude, text.ptr[i] - '0', magnitude))
            return false;
    }
    return true;
}

static bool parse_integer(const struct tensor_type *type, struct str text, struct buf *raw) {
    bool is_negative = text.ptr[0] == '-';
    uint64_t magnitude = 0;
    if (!parse_magnitude(str_skip(text, is_negative), &magnitude))
        return false;
    uint64_t limit = type->kind == TENSOR_BOOL ? 1 : UINT64_MAX >> (64 - 8 * type->element_bytes);
    if (type->kind == TENSOR_SIGNED)
        limit = limit / 2 + is_negative;
    else if (is_negative)
        limit = 0;
    uint64_t bits = is_negative ? -magnitude : magnitude;
    buf_add_bytes(raw, &bits, type->element_bytes);
    return magnitude <= limit;
}

static bool parse_bytes(struct str text, struct buf *raw) {
    size_t start = raw->len;
    tensor_add_bytes_element(raw, STR(""));
    if (!json_scan_string(text, raw))
        return false;
    uint32_t len = (uint32_t)(raw->len - start - sizeof len);
    memcpy(raw->ptr + start, &len, sizeof len);
    return true;
}

bool element_parse(const struct tensor_type *type, struct str text, struct buf *raw) {
    if (type->kind == TENSOR_FLOAT)
        return parse_real(type, text, raw);
    if (type->kind == TENSOR_BYTES)
        return parse_bytes(text, raw);
    if (type->kind == TENSOR_BOOL && (json_scan_starts(text, 't') || json_scan_starts(text, 'f'))) {
        buf_add_char(raw, (char)json_scan_starts(text, 't'));
        return true;
    }
    return parse_integer(type, text, raw);
}

/* With enough digits to give the same bits when it is read again. */
static void format_real(const struct tensor_type *type, double number, struct buf *out) {
    if (isnan(number))
        buf_add(out, STR("NaN"));
    else if (isinf(number))
        buf_add(out, number < 0 ? STR("-Infinity") : STR("Infinity"));
    else if (number == floor(number) && fabs(number) < 1e17)
        buf_format(out, "%.1f", number);
    else
        buf_format(out, "%.*g", type->element_bytes == sizeof(double) ? 17 : 9, number);
}

static void format_integer(const struct tensor_type *type, const char *bytes, struct buf *out) {
    bool is_negative = type->kind == TENSOR_SIGNED && (bytes[type->element_bytes - 1] & 0x80) != 0;
    uint64_t bits = is_negative ? UINT64_MAX : 0;
    memcpy(&bits, bytes, type->element_bytes);
    if (is_negative)
        buf_add_char(out, '-');
    buf_add_uint(out, is_negative ? -bits : bits);
}

bool element_format(const struct tensor_type *type, struct str *raw, struct buf *out) {
    if (type->kind == TENSOR_BYTES) {
        struct str element;
        if (!tensor_next_bytes_element(raw, &element) || !text_is_utf8(element))
            return false;
        text_add_json(out, element);
    } else if (type->kind == TENSOR_FLOAT) {
        format_real(type, element_real(type, raw->ptr), out);
    } else if (type->kind == TENSOR_BOOL) {
        buf_add(out, raw->ptr[0] != 0 ? STR("true") : STR("false"));
    } else {
        format_integer(type, raw->ptr, out);
    }
    *raw = str_skip(*raw, type->element_bytes);
    return true;
}
