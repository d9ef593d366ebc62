/* pattern: regular expressions that must match a whole string, as Java's matches() does. */
#pragma once

#include "base/error.h"
#include "base/str.h"

struct pattern; /* Opaque. Safe to match from any thread. */

struct pattern *pattern_new(struct str source, bool ignore_case, struct error *error);
/* False for a NULL pattern. */
bool pattern_matches(const struct pattern *pattern, struct str text);
/* Accepts NULL. */
void pattern_free(struct pattern *pattern);
