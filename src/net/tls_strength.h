/* tls_strength: explains why OpenSSL's security level refused a certificate. OpenSSL's own error
 * names neither the certificate nor its key. */
#pragma once

#include <openssl/ssl.h>

struct tls_strength {
    int (*judge)(const SSL *ssl, const SSL_CTX *context, int check, int bits, int nid,
                 void *subject, void *data);
    char refusal[512]; /* Empty unless a certificate was refused. */
};

/* Watches the certificates that are given to `context` until tls_strength_end. This changes nothing
 * about which of them are accepted. */
void tls_strength_watch(struct tls_strength *strength, SSL_CTX *context);
void tls_strength_end(const struct tls_strength *strength, SSL_CTX *context);
