/* request: the one request type that every protocol makes, and the one way to answer it.
 *
 * A request is answered exactly once, even after its client has left; then the answer goes nowhere.
 * Whoever must answer holds a reference, and answering gives that reference up. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/error.h"
#include "base/jsonx.h"
#include "base/random.h"
#include "request/blob.h"
#include "request/budget.h"
#include "request/context.h"
#include "request/failure.h"
#include "request/operation.h"

/* Bits, so that a route can name several. */
enum request_method {
    METHOD_GET = 1,
    METHOD_POST = 2,
    METHOD_PUT = 4,
    METHOD_DELETE = 8,
    METHOD_OPTIONS = 16,
    METHOD_HEAD = 32,
    METHOD_OTHER = 64,
    METHOD_ANY = 127,
    /* One message of a gRPC call, in `body`. In the replies that reach its transport, `status` is
     * gRPC's code, `reason` its text, `headers` the trailers, and `body` a message unless absent.
     */
    METHOD_GRPC = 128,
    METHOD_GRPC_EMPTY = 256,  /* The same, for a call that ended without any message. */
    METHOD_GRPC_UNREAD = 512, /* In place of a large message from a call that is not trusted. */
};

/* One input to a handler: a body, a form field or a query pair. */
struct request_param {
    struct str name;
    struct str content_type;
    struct str value;
};

/* Every view is borrowed for the call that takes the reply. */
struct reply {
    int status;
    struct str reason;       /* Empty for the standard phrase. */
    struct str content_type; /* Used unless `headers` has one. May be empty. */
    struct str headers;      /* A header block, not trusted: the transport drops what is unsafe. */
    struct str body;
    struct blob *body_owner; /* If set, it holds `body`, and a reference saves a copy. */
    bool streamed; /* It is a chunk. Of later chunks than the first, only the body counts. */
    bool more;     /* It is not the last. */
    const struct failure *failure; /* If set, the transport gets it as JSON in `body`. */
};

struct request;
typedef void request_reply_fn(struct request *request, const struct reply *reply);

/* A link in the chain through which a request's replies reach its transport. A filter may change a
 * reply, hold it back, or send several in its place, all through reply_filter_pass. Once the client
 * has left, filters get no more replies. */
struct reply_filter {
    void (*on_reply)(struct reply_filter *filter, const struct reply *reply);
    void (*on_free)(struct reply_filter *filter); /* Called as the request is freed. May be NULL. */

    /* Set by the request. */
    struct request *request;
    struct reply_filter *next;
    bool streaming; /* The reply in hand is not the first that this filter has been given. */
};

struct request {
    /* What the client sent. */
    char uuid[UUID_CHARS + 1];
    enum request_method method;
    struct str path;  /* Still percent-encoded. */
    struct str query; /* Likewise. */
    struct buf headers;
    struct buf body;
    struct request_param *params;
    size_t param_count;
    struct str form_fault; /* Why the body is not the form that it claims to be, or absent. */
    struct request_context context;

    /* The way back to the client. NULL once it has left. */
    request_reply_fn *on_reply;
    void *client;
    bool congested; /* As of the last chunk, the client is far behind. `on_drained` follows. */

    /* Set by the route or the gRPC method. */
    enum operation operation;
    struct reply_filter *filters;
    failure_format_fn *failure_format;
    bool duplex; /* Its gRPC call takes more messages, and goes on after an answer that is OK. */

    /* Set by whoever holds the request, to learn that the client has left or has caught up. */
    void (*on_abandon)(struct request *request);
    void (*on_drained)(struct request *request);
    void *holder;

    /* Set by a maker whose own memory the params point into. A write to a worker may outlast the
     * answer, so that memory must stay until this is called. */
    void (*on_free)(void *lender);
    void *lender;

    struct arena arena;
    struct budget *budget;
    uint64_t charged_bytes;
    size_t param_capacity;
    unsigned refs;
    bool streaming; /* Part of its answer has gone to the transport. */
    bool answered;
};

/* The one reference is the one that answering gives up. */
struct request *request_new(struct budget *budget, request_reply_fn *on_reply, void *client);
struct request *request_ref(struct request *request);
void request_unref(struct request *request);

/* Counts `bytes` against the budget until the request is freed. */
void request_charge(struct request *request, uint64_t bytes);
/* Frees the body, and takes back the charge for it. */
void request_drop_body(struct request *request);
/* The views must live as long as the request. */
void request_add_param(struct request *request, struct request_param param);
/* Removes the params, and any complaint about the form that they came from. */
void request_drop_params(struct request *request);
/* Makes the whole body the only param, even if its content type says that it is a form. */
void request_take_body_whole(struct request *request, struct str content_type);
/* `filter` must live as long as the request. It gets replies before the filters added earlier. */
void request_add_filter(struct request *request, struct reply_filter *filter);
/* Called by the transport when the client leaves. May answer the request at once. */
void request_abandon(struct request *request);

/* A reply with `more` does not count as the answer. If the answer that follows is a failure, the
 * transport breaks the stream off, so that the client can tell. */
void request_reply(struct request *request, const struct reply *reply);
/* Takes over the reference to `value`. */
void request_reply_json(struct request *request, int status, json_t *value);
/* Answers {"status": text}. */
void request_reply_status(struct request *request, int status, const char *format, ...)
    PRINTF_LIKE(3, 4);
void request_fail(struct request *request, const struct error *error);
void request_fail_with(struct request *request, const struct failure *failure);

/* Sends a reply on from `filter`, to the next filter or else to the transport. */
void reply_filter_pass(struct reply_filter *filter, const struct reply *reply);
/* The same, with `value` as the body. Takes over the reference to `value`. */
void reply_filter_pass_json(struct reply_filter *filter, json_t *value, struct reply reply);
