/* element: one element of a tensor, between its JSON text and its raw bytes. */
#pragma once

#include "request/tensor.h"

/* `text` is a value inside checked JSON. False if it does not fit the type. */
bool element_parse(const struct tensor_type *type, struct str text, struct buf *raw);
/* Takes an element off `*raw`. False for bytes that are not UTF-8. */
bool element_format(const struct tensor_type *type, struct str *raw, struct buf *out);
/* Reads one element of a floating-point type. */
double element_real(const struct tensor_type *type, const char *bytes);
