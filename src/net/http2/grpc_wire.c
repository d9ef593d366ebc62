#include "net/http2/grpc_wire.h"

#include "base/units.h"
#include "net/body.h"
#include "request/headers.h"

#define ZLIB_CONST
#include <zlib.h>

#define TIMEOUT_DIGITS_MAX 8
#define EITHER_FORMAT (MAX_WBITS + 32)

struct grpc_prefix grpc_parse_prefix(const uint8_t bytes[GRPC_PREFIX_BYTES]) {
    struct grpc_prefix prefix = {.flags = bytes[0]};
    for (size_t i = 1; i < GRPC_PREFIX_BYTES; i++)
        prefix.size = prefix.size << 8U | bytes[i];
    return prefix;
}

void grpc_make_prefix(uint8_t bytes[GRPC_PREFIX_BYTES], size_t size) {
    CHECK(size <= UINT32_MAX);
    bytes[0] = 0;
    for (size_t i = GRPC_PREFIX_BYTES - 1; i > 0; i--, size >>= 8U)
        bytes[i] = (uint8_t)size;
}

bool grpc_parse_timeout(struct str text, uint64_t *timeout_ms) {
    static const struct {
        char letter;
        uint64_t ms;
        uint64_t parts;
    } units[] = {{'H', 3600000, 1}, {'M', 60000, 1}, {'S', 1000, 1},
                 {'m', 1, 1},       {'u', 1, 1000},  {'n', 1, 1000000}};
    int64_t count = 0;
    if (text.len < 2 || text.len > TIMEOUT_DIGITS_MAX + 1 ||
        !str_to_int((struct str){text.ptr, text.len - 1}, &count) || count < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (units[i].letter == text.ptr[text.len - 1]) {
            *timeout_ms = ((uint64_t)count * units[i].ms + units[i].parts - 1) / units[i].parts;
            return true;
        }
    }
    return false;
}

bool grpc_inflate(struct request *request, uint64_t bytes_max, struct error *error) {
    struct buf packed = request->body;
    request->body = (struct buf){0};
    z_stream zlib = {.next_in = (const Bytef *)packed.ptr, .avail_in = (uInt)packed.len};
    CHECK(inflateInit2(&zlib, EITHER_FORMAT) == Z_OK);
    int status = Z_OK;
    bool fits = true;
    while (status == Z_OK && fits) {
        char piece[16 * KIB];
        zlib.next_out = (Bytef *)piece;
        zlib.avail_out = sizeof piece;
        status = inflate(&zlib, Z_NO_FLUSH);
        fits =
            body_add(request, (struct str){piece, sizeof piece - zlib.avail_out}, bytes_max, error);
    }
    inflateEnd(&zlib);
    buf_free(&packed);
    return fits && (status == Z_STREAM_END ||
                    error_set(error, ERROR_INTERNAL, "The message cannot be decompressed."));
}

static void add_escaped(struct buf *block, struct str name, struct str text) {
    size_t len = min_u64(text.len, GRPC_TEXT_BYTES_MAX);
    while (len > 0 && len < text.len && ((unsigned char)text.ptr[len] & 0xC0U) == 0x80U)
        len--; /* Do not cut in the middle of a UTF-8 character. */
    buf_add(block, name);
    buf_add_char(block, '\0');
    for (size_t i = 0; i < len; i++) {
        unsigned char byte = (unsigned char)text.ptr[i];
        bool edge = i == 0 || i == len - 1; /* A header cannot start or end in a blank. */
        if (byte < ' ' || byte > '~' || byte == '%' || (byte == ' ' && edge))
            buf_format(block, "%%%02X", byte);
        else
            buf_add_char(block, (char)byte);
    }
    buf_add_char(block, '\0');
}

void grpc_add_status(struct buf *block, enum grpc_code code, struct str message,
                     struct str metadata) {
    buf_add(block, STR("grpc-status\0"));
    buf_add_uint(block, code);
    buf_add_char(block, '\0');
    if (message.len > 0)
        add_escaped(block, STR("grpc-message"), message);
    for (struct header header; headers_next(&metadata, &header);)
        add_escaped(block, header.name, header.value);
}
