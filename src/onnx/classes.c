#include "onnx/classes.h"

#include "base/mem.h"
#include "base/units.h"
#include "onnx/element.h"

#include <math.h>
#include <stdlib.h>

struct class_score {
    long double score; /* Unlike a double, this holds any 64-bit integer. */
    size_t index;
};

static long double score_at(const struct tensor_type *type, const char *bytes) {
    if (type->kind == TENSOR_FLOAT)
        return element_real(type, bytes);
    uint64_t bits = 0;
    memcpy(&bits, bytes, type->element_bytes);
    uint64_t sign = UINT64_C(1) << (8 * type->element_bytes - 1);
    if (type->kind == TENSOR_SIGNED && (bits & sign) != 0)
        return (long double)(bits - sign) - (long double)sign;
    return (long double)bits;
}

/* Equal scores keep their order, and NaN counts as minus infinity. */
static int highest_first(const void *left, const void *right) {
    const struct class_score *first = left;
    const struct class_score *second = right;
    long double ours = isnan(first->score) ? -INFINITY : first->score;
    long double theirs = isnan(second->score) ? -INFINITY : second->score;
    if (ours != theirs)
        return ours > theirs ? -1 : 1;
    return (first->index > second->index) - (first->index < second->index);
}

void classes_of(const struct value *scores, size_t count, struct value *classes) {
    const struct tensor_type *type = scores->type;
    bool is_batch = scores->shape.rank > 1;
    size_t width = 1;
    for (size_t axis = is_batch; axis < scores->shape.rank; axis++)
        width *= (size_t)scores->shape.sizes[axis];
    count = min_u64(count, width);
    classes->type = tensor_type_find(STR("BYTES"));
    if (is_batch)
        classes->shape.sizes[classes->shape.rank++] = scores->shape.sizes[0];
    classes->shape.sizes[classes->shape.rank++] = (int64_t)count;
    if (scores->raw.len == 0)
        return;

    struct class_score *row = mem_zeroed(width * sizeof *row);
    struct buf text = {0};
    for (size_t at = 0; at < scores->raw.len;) {
        for (size_t i = 0; i < width; i++, at += type->element_bytes)
            row[i] = (struct class_score){score_at(type, scores->raw.ptr + at), i};
        qsort(row, width, sizeof *row, highest_first);
        for (size_t i = 0; i < count; i++) {
            text.len = 0;
            buf_format(&text, "%.*Lf:%zu", type->kind == TENSOR_FLOAT ? 6 : 0, row[i].score,
                       row[i].index);
            tensor_add_bytes_element(&classes->raw, buf_str(&text));
        }
    }
    buf_free(&text);
    free(row);
}
