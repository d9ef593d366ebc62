#include "request/grpc_code.h"

#include "base/check.h"

#include <stddef.h>

static const struct {
    int status;
    enum grpc_code code;
} pairs[] = {
    {200, GRPC_OK},
    {400, GRPC_INVALID_ARGUMENT},
    {401, GRPC_UNAUTHENTICATED},
    {403, GRPC_PERMISSION_DENIED},
    {404, GRPC_NOT_FOUND},
    {408, GRPC_DEADLINE_EXCEEDED},
    {409, GRPC_ABORTED},
    {412, GRPC_FAILED_PRECONDITION},
    {413, GRPC_RESOURCE_EXHAUSTED},
    {416, GRPC_OUT_OF_RANGE},
    {429, GRPC_RESOURCE_EXHAUSTED},
    {499, GRPC_CANCELLED},
    {501, GRPC_UNIMPLEMENTED},
    {503, GRPC_UNAVAILABLE},
    {504, GRPC_DEADLINE_EXCEEDED},
};

enum grpc_code grpc_code_of_status(int http_status) {
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (pairs[i].status == http_status)
            return pairs[i].code;
    }
    switch (http_status / 100) {
    case 2:
        return GRPC_OK;
    case 4:
        return GRPC_FAILED_PRECONDITION;
    case 5:
        return GRPC_INTERNAL;
    default:
        return GRPC_UNKNOWN;
    }
}

int grpc_code_to_status(enum grpc_code code) {
    /* Search from the end, so that DEADLINE_EXCEEDED maps to 504, a server error, and not to
     * 408. */
    for (size_t i = COUNT_OF(pairs); i-- > 0;) {
        if (pairs[i].code == code)
            return pairs[i].status;
    }
    return 500;
}
