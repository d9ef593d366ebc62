#include "onnx/blame.h"

#include <string.h>

/* `texts` ends in NULL. */
static bool has_any(const char *message, const char *const *texts) {
    while (*texts != NULL && strstr(message, *texts) == NULL)
        texts++;
    return *texts != NULL;
}

/* A graph has no state, so an operator that fails was given an input that it cannot take, unless
 * the memory or the device failed it. */
enum error_code blame_error(bool is_operator, const char *message) {
    static const char *const of_memory[] = {"Failed to allocate", "bad_alloc", "out of memory",
                                            "_STATUS_ALLOC_FAILED", NULL};
    /* " failure " is as in "CUDA failure 700" and "CUDNN failure 5000". */
    static const char *const of_device[] = {" failure ", "CUDA error", "CUDNN error",
                                            "CUBLAS error", NULL};
    if (has_any(message, of_memory))
        return ERROR_OUT_OF_MEMORY;
    return is_operator && !has_any(message, of_device) ? ERROR_BAD_REQUEST : ERROR_UNAVAILABLE;
}

bool blame_is_lasting(const char *message) {
    /* What cudaGetErrorString says of the errors after which a process must be started again. */
    static const char *const lasting[] = {
        "an illegal memory access was encountered",
        "an illegal instruction was encountered",
        "device-side assert triggered",
        "hardware stack error",
        "invalid program counter",
        "misaligned address",
        "operation not supported on global/shared address space",
        "the launch timed out and was terminated",
        "uncorrectable ECC error encountered",
        "uncorrectable NVLink error detected during the execution",
        "unspecified launch failure",
        NULL,
    };
    return has_any(message, lasting);
}
