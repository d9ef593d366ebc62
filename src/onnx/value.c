#include "onnx/value.h"

#include "base/mem.h"

#include <inttypes.h>

#define ELEMENTS_MAX (UINT64_C(1) << 48U)
/* A lower limit for an empty tensor, on the product of its other sizes. Such a tensor costs its
 * sender nothing, but a sum over its empty axis would allocate that many elements. */
#define EMPTY_ELEMENTS_MAX (UINT64_C(1) << 18U)

bool shape_count(const struct shape *shape, size_t *count) {
    /* Leave zeros out of the product, because ONNX Runtime multiplies the other sizes even for an
     * empty tensor. */
    uint64_t product = 1;
    bool is_empty = false;
    for (size_t i = 0; i < shape->rank; i++) {
        if (shape->sizes[i] == 0)
            is_empty = true;
        else if (__builtin_mul_overflow(product, shape->sizes[i], &product))
            return false;
    }
    *count = is_empty ? 0 : product;
    return product <= (is_empty ? EMPTY_ELEMENTS_MAX : ELEMENTS_MAX);
}

bool shape_equal_from(const struct shape *a, const struct shape *b, size_t first) {
    if (a->rank != b->rank)
        return false;
    for (size_t i = first; i < a->rank; i++) {
        if (a->sizes[i] != b->sizes[i])
            return false;
    }
    return true;
}

void shape_format(struct buf *out, const struct shape *shape) {
    buf_add_char(out, '[');
    for (size_t i = 0; i < shape->rank; i++)
        buf_format(out, "%s%" PRId64, i > 0 ? "," : "", shape->sizes[i]);
    buf_add_char(out, ']');
}

struct value *values_new(size_t count) {
    return mem_zeroed((count + 1) * sizeof(struct value));
}

void values_free(struct value *values, size_t count) {
    for (size_t i = 0; values != NULL && i < count; i++)
        buf_free(&values[i].raw);
    free(values);
}

size_t ports_find(const struct ports *ports, struct str name) {
    size_t index = 0;
    while (index < ports->count && !str_is(name, ports->items[index].name))
        index++;
    return index;
}
