/* library: finds and opens the ONNX Runtime that pip installed for the model's Python. */
#pragma once

#include "onnx/load.h"

/* The folder of the package `onnxruntime`, for the caller to free. NULL if it is not installed. */
char *library_find_package(const struct load *load, struct error *error);
/* Returns the API's table, which lasts as long as the process, or NULL. */
const struct OrtApi *library_open(const char *package, struct error *error);
/* If `package` is a build for CUDA, opens the CUDA and cuDNN libraries that pip installed beside
 * it. They are not on the loader's path, so ONNX Runtime finds them only if they are open. */
void library_open_cuda(const char *package);
