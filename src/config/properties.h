/* properties: Java's properties syntax. No I/O. */
#pragma once

#include "base/jsonx.h"

/* Returns a new object of key to text, or NULL. Unlike in Java, the encoding is detected, and
 * blanks at the end of a line are ignored. */
json_t *properties_parse(struct str contents, struct error *error);
/* Appends one line in plain ASCII, which both we and Java read back as the same key and value. */
void properties_add(struct buf *out, struct str key, struct str value);
