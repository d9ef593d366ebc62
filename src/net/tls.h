/* tls: one connection's TLS session, as bytes in and bytes out. No I/O.
 *
 * Each function appends what must be sent to the peer to `cipher_out`. */
#pragma once

#include "base/buf.h"

#include <openssl/ssl.h>

struct tls; /* Opaque. */

struct tls *tls_new(SSL_CTX *context);
/* Accepts NULL. */
void tls_free(struct tls *tls);

/* Whether a connection that starts with this byte speaks TLS. */
bool tls_is_first_byte(char byte);
bool tls_is_established(const struct tls *tls);

/* Uses all of `cipher_in`. Returns false once the session has ended or failed. */
bool tls_receive(struct tls *tls, struct str cipher_in, struct buf *plain, struct buf *cipher_out);
bool tls_send(struct tls *tls, struct str plain, struct buf *cipher_out);
void tls_say_goodbye(struct tls *tls, struct buf *cipher_out);
