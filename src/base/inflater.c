#include "base/inflater.h"

#include "base/mem.h"

#define ZLIB_CONST
#include <zlib.h>

/* zlib chooses the wrapper by the window's size. */
#define GZIP_WINDOW (MAX_WBITS + 16)
#define BARE_WINDOW (-MAX_WBITS)

struct inflater {
    z_stream zlib;
    enum inflater_format format;
};

/* RFC 1950: the method is deflate, and the first two bytes are a multiple of 31. */
static bool has_zlib_header(struct str input) {
    const unsigned char *bytes = (const unsigned char *)input.ptr;
    return input.len >= 2 && (bytes[0] & 0x0FU) == Z_DEFLATED &&
           (bytes[0] * 256U + bytes[1]) % 31 == 0;
}

struct inflater *inflater_new(enum inflater_format format, struct str input) {
    CHECK(input.len <= UINT32_MAX);
    struct inflater *inflater = mem_zeroed(sizeof *inflater);
    inflater->format = format;
    inflater->zlib.next_in = (const Bytef *)input.ptr;
    inflater->zlib.avail_in = (uInt)input.len;
    int window = has_zlib_header(input) ? MAX_WBITS : BARE_WINDOW;
    CHECK(inflateInit2(&inflater->zlib, format == INFLATER_GZIP ? GZIP_WINDOW : window) == Z_OK);
    return inflater;
}

void inflater_free(struct inflater *inflater) {
    if (inflater != NULL)
        inflateEnd(&inflater->zlib);
    free(inflater);
}

enum inflater_status inflater_step(struct inflater *inflater, struct buf *out, const char **fault) {
    CHECK(out->capacity > out->len && out->capacity <= UINT32_MAX);
    z_stream *zlib = &inflater->zlib;
    zlib->next_out = (Bytef *)out->ptr + out->len;
    zlib->avail_out = (uInt)(out->capacity - out->len);
    int status = inflate(zlib, Z_NO_FLUSH);
    while (status == Z_STREAM_END && zlib->avail_in > 0 && inflater->format == INFLATER_GZIP) {
        CHECK(inflateReset(zlib) == Z_OK);
        status = inflate(zlib, Z_NO_FLUSH);
    }
    out->len = out->capacity - zlib->avail_out;
    bool unfinished = status == Z_OK || status == Z_BUF_ERROR;
    if (unfinished && zlib->avail_out == 0)
        return INFLATER_FULL;
    if (status == Z_STREAM_END && zlib->avail_in == 0)
        return INFLATER_DONE;
    if (unfinished)
        *fault = "it ends too soon";
    else if (status == Z_STREAM_END)
        *fault = "more bytes follow its end";
    else
        *fault = zlib->msg != NULL ? zlib->msg : zError(status);
    return INFLATER_DAMAGED;
}
