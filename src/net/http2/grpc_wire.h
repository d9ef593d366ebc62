/* grpc_wire: gRPC's framing of messages, its timeouts and its trailers. No I/O. */
#pragma once

#include "request/grpc_code.h"
#include "request/request.h"

enum {
    GRPC_PREFIX_BYTES = 5,
    /* The most in a message of a call that needs no key, or lacks the one that it needs. */
    GRPC_UNAUTHENTICATED_BYTES_MAX = 4096,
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
/* Replaces the request's body, which is in gzip or zlib format, with what it stands for. */
bool grpc_inflate(struct request *request, uint64_t bytes_max, struct error *error);
/* Appends the end of a call to a header block. `metadata` is a block too. Long texts are cut. */
void grpc_add_status(struct buf *block, enum grpc_code code, struct str message,
                     struct str metadata);
