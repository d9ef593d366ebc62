/* form: turns a request's body into its handler's parameters. No I/O. */
#pragma once

#include "request/request.h"

enum {
    FORM_PARTS_MAX = 10000,
    FORM_PART_HEAD_BYTES_MAX = 16 * 1024,
};

/* Adds one parameter for each field of a form, or else one called "body". Large values are views
 * into the body. A malformed form sets `form_fault`. */
void form_fill_params(struct request *request, struct str content_type);
