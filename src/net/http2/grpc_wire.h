/* grpc_wire: gRPC's framing of messages, its timeouts and its trailers. No I/O. */
#pragma once

#include "request/grpc_code.h"
#include "request/request.h"

enum {
    GRPC_PREFIX_BYTES = 5,
    /* Clients refuse trailers above 8 KiB, and an escaped byte takes three. */
    GRPC_TEXT_BYTES_MAX = 1024,
};

struct grpc_prefix {
    uint8_t flags; /* 1 if the message is compressed. */
    uint32_t size;
};

struct grpc_prefix grpc_parse_prefix(const uint8_t bytes[GRPC_PREFIX_BYTES]);
void grpc_make_prefix(uint8_t bytes[GRPC_PREFIX_BYTES], size_t size);
/* Reads a grpc-timeout header, rounding up. */
bool grpc_parse_timeout(struct str text, uint64_t *timeout_ms);
/* Decompresses the request's body, which is in gzip or zlib format, and replaces it. */
bool grpc_inflate(struct request *request, uint64_t bytes_max, struct error *error);
/* Appends a call's final status to a header block, followed by `metadata`, which is also a header
 * block. Long texts are truncated. */
void grpc_add_status(struct buf *block, enum grpc_code code, struct str message,
                     struct str metadata);
