/* frames: the worker's end of docs/worker-protocol.md, on a blocking socket. */
#pragma once

#include "base/buf.h"
#include "worker/wire.h"

enum {
    FRAMES_SERVER_FD = 3,
};

struct frame {
    struct wire_head head;
    struct buf payload;
};

/* One request of a batch. The views point into its frame. */
struct item {
    uint64_t id;
    struct str request_id;
    enum operation operation;
    struct str headers;
    struct str params;
    struct str encoded; /* The whole request item. */
    struct buf result;  /* The whole result item, or empty until it is answered. */
};

struct item_param {
    struct str content_type;
    struct str value;
};

/* Reuses the frame's buffer. Both are false once the other end has gone. */
bool frames_read(int fd, struct frame *frame);
bool frames_write(int fd, uint32_t kind, uint32_t count, struct str payload);

/* Takes the next request item off a BATCH's payload. */
struct item frames_next_item(struct str *payload);
/* Takes the next whole result item off `*payload`. Absent if there is none. */
struct str frames_next_result(struct str *payload);

/* The last parameter called `name`. Its value is absent if there is none. */
struct item_param item_param(const struct item *item, const char *name);
/* Answers with a 200, or with a 500 if the body is above `body_bytes_max`. */
void item_answer(struct item *item, enum wire_format format, struct str headers, struct str body,
                 size_t body_bytes_max);
void item_fail(struct item *item, int status, struct str message, struct str detail);
