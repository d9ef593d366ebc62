/* blame: what an error of ONNX Runtime means for the request and for the worker. */
#pragma once

#include "base/error.h"

/* A bad request if the inputs caused the error. `is_operator` says that the error's code is one
 * that a failing operator gives. */
enum error_code blame_error(bool is_operator, const char *message);
/* Whether CUDA will fail every later call of this process too. */
bool blame_is_lasting(const char *message);
