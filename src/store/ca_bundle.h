/* ca_bundle: where this host keeps the certificates that downloads trust.
 *
 * libcurl knows only the places of the machine that built it, and a wheel runs on any. */
#pragma once

struct ca_bundle {
    char *file; /* PEM certificates, for the caller to free. NULL if the host has none at all. */
    const char *folders; /* Of certificates named by their hashes, between colons. May be NULL. */
};

/* As in OpenSSL, SSL_CERT_FILE and SSL_CERT_DIR each replace one of the host's two. Blocks. */
struct ca_bundle ca_bundle_find(void);
