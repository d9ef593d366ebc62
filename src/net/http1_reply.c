#include "net/http1_reply.h"

#include "base/headers.h"

#include <ctype.h>

static const char *standard_reason(int status) {
    static const struct {
        int status;
        const char *reason;
    } reasons[] = {
        {200, "OK"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {400, "Bad Request"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {413, "Request Entity Too Large"},
        {417, "Expectation Failed"},
        {500, "Internal Server Error"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
        {507, "Insufficient Storage"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (reasons[i].status == status)
            return reasons[i].reason;
    }
    return "";
}

/* Control characters become blanks, so that no text can end its line. */
static void add_line_end(struct buf *out, struct str text) {
    size_t start = out->len;
    buf_add(out, text);
    for (size_t i = start; i < out->len; i++) {
        if ((unsigned char)out->ptr[i] < ' ' || out->ptr[i] == 0x7F)
            out->ptr[i] = ' ';
    }
    buf_add(out, STR("\r\n"));
}

static void add_header(struct buf *out, struct header header) {
    buf_add(out, header.name);
    buf_add(out, STR(": "));
    add_line_end(out, header.value);
}

static bool may_forward(struct str name) {
    static const char *const ours[] = {
        "content-length", "transfer-encoding", "connection", "x-request-id",
        "pragma",         "cache-control",     "expires",    "ts_stream_next"};
    for (size_t i = 0; i < name.len; i++) {
        if (!isalnum((unsigned char)name.ptr[i]) && !str_has(STR("!#$%&'*+-.^_`|~"), name.ptr[i]))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(ours); i++) {
        if (str_is_nocase(name, ours[i]))
            return false;
    }
    return name.len > 0;
}

static bool is_bodiless(int status) {
    return status == 204 || status == 304;
}

bool http1_reply_has_body(const struct request *request, const struct reply *reply) {
    return request->method != METHOD_HEAD && !is_bodiless(reply->status);
}

void http1_reply_head(struct buf *out, const struct request *request, const struct reply *reply,
                      struct str defaults, enum http1_framing framing, bool keep_alive) {
    buf_add(out, STR("HTTP/1.1 "));
    buf_add_uint(out, (uint64_t)reply->status);
    buf_add_char(out, ' ');
    add_line_end(out,
                 reply->reason.len > 0 ? reply->reason : str_of(standard_reason(reply->status)));

    struct header header;
    for (struct str rest = reply->headers; headers_next(&rest, &header);) {
        if (may_forward(header.name))
            add_header(out, header);
    }
    if (reply->content_type.len > 0 && headers_get(reply->headers, "content-type").ptr == NULL)
        add_header(out, (struct header){STR("content-type"), reply->content_type});
    while (headers_next(&defaults, &header)) {
        if (headers_get(reply->headers, header.name.ptr).ptr == NULL)
            add_header(out, header);
    }

    buf_add(out, STR("x-request-id: "));
    buf_add_bytes(out, request->uuid, UUID_CHARS);
    buf_add(out, STR("\r\nPragma: no-cache"
                     "\r\nCache-Control: no-cache; no-store, must-revalidate, private"
                     "\r\nExpires: Thu, 01 Jan 1970 00:00:00 UTC"));
    if (reply->streamed)
        buf_add(out,
                reply->more ? STR("\r\nts_stream_next: true") : STR("\r\nts_stream_next: false"));
    if (!is_bodiless(reply->status) && framing == HTTP1_FRAMED_BY_CHUNKS)
        buf_add(out, STR("\r\ntransfer-encoding: chunked"));
    if (!is_bodiless(reply->status) && framing == HTTP1_FRAMED_BY_LENGTH) {
        buf_add(out, STR("\r\ncontent-length: "));
        buf_add_uint(out, reply->body.len);
    }
    buf_add(out, keep_alive ? STR("\r\nconnection: keep-alive\r\n\r\n")
                            : STR("\r\nconnection: close\r\n\r\n"));
}

void http1_reply_chunk(struct buf *out, struct str body, bool last) {
    if (body.len > 0) {
        buf_format(out, "%zx\r\n", body.len);
        buf_add(out, body);
        buf_add(out, STR("\r\n"));
    }
    if (last)
        buf_add(out, STR("0\r\n\r\n"));
}
