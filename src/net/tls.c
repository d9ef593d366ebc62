#include "net/tls.h"

#include "base/mem.h"
#include "base/units.h"

#include <openssl/err.h>

#define RECORD_BYTES (16 * KIB)
#define HANDSHAKE_RECORD 0x16

struct tls {
    SSL *ssl;
    struct str in; /* `in` and `out` are valid only during a call. */
    struct buf *out;
    bool failed;
};

/* This BIO uses the caller's buffers. OpenSSL's own memory BIO would keep a buffer as large as each
 * connection's largest answer. */
static int bio_read(BIO *bio, char *bytes, size_t size, size_t *count) {
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *count = min_u64(size, tls->in.len);
    if (*count == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(bytes, tls->in.ptr, *count);
    tls->in = str_skip(tls->in, *count);
    return 1;
}

static int bio_write(BIO *bio, const char *bytes, size_t size, size_t *count) {
    buf_add_bytes(((struct tls *)BIO_get_data(bio))->out, bytes, size);
    *count = size;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static const BIO_METHOD *bio_method(void) {
    static BIO_METHOD *method;
    if (method == NULL) {
        method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "flambeau");
        CHECK(method != NULL && BIO_meth_set_read_ex(method, bio_read) == 1 &&
              BIO_meth_set_write_ex(method, bio_write) == 1 &&
              BIO_meth_set_ctrl(method, bio_control) == 1);
    }
    return method;
}

struct tls *tls_new(SSL_CTX *context) {
    struct tls *tls = mem_zeroed(sizeof *tls);
    BIO *bio = BIO_new(bio_method());
    tls->ssl = SSL_new(context);
    CHECK(bio != NULL && tls->ssl != NULL);
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    SSL_set_accept_state(tls->ssl);
    return tls;
}

void tls_free(struct tls *tls) {
    if (tls != NULL)
        SSL_free(tls->ssl);
    free(tls);
}

bool tls_is_first_byte(char byte) {
    return byte == HANDSHAKE_RECORD;
}

bool tls_is_established(const struct tls *tls) {
    return SSL_is_init_finished(tls->ssl) == 1;
}

bool tls_receive(struct tls *tls, struct str cipher_in, struct buf *plain, struct buf *cipher_out) {
    tls->in = cipher_in;
    tls->out = cipher_out;
    size_t count = 0;
    while (SSL_read_ex(tls->ssl, buf_reserve(plain, RECORD_BYTES), RECORD_BYTES, &count) == 1)
        plain->len += count;
    int status = SSL_get_error(tls->ssl, 0);
    ERR_clear_error();
    tls->in = STR_NONE;
    tls->failed = status != SSL_ERROR_WANT_READ && status != SSL_ERROR_ZERO_RETURN;
    return status == SSL_ERROR_WANT_READ;
}

bool tls_send(struct tls *tls, struct str plain, struct buf *cipher_out) {
    tls->out = cipher_out;
    size_t count = 0;
    if (!tls->failed && plain.len > 0 &&
        SSL_write_ex(tls->ssl, plain.ptr, plain.len, &count) != 1) {
        tls->failed = true;
        ERR_clear_error();
    }
    return !tls->failed;
}

void tls_say_goodbye(struct tls *tls, struct buf *cipher_out) {
    tls->out = cipher_out;
    if (!tls->failed && tls_is_established(tls) && SSL_shutdown(tls->ssl) < 0)
        ERR_clear_error();
}
