/* operation: what a request asks of a model. */
#pragma once

#include "base/str.h"

/* The numbers are those of the worker protocol. */
enum operation {
    OPERATION_PREDICT,
    OPERATION_EXPLAIN,
    OPERATION_DESCRIBE,
    OPERATION_TRANSLATE,
    OPERATION_COUNT,
};

/* In lower case, as a model's traits spell it. */
const char *operation_name(enum operation operation);
/* False for an unknown name. */
bool operation_find(struct str name, enum operation *operation);
