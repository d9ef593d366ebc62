#include "net/tls_strength.h"

#include "base/buf.h"

#include <stdio.h>

/* The size of RSA key that each security level asks for. */
static const int rsa_bits_min[] = {0, 1024, 2048, 3072, 7680, 15360};

static void describe_key(struct buf *text, const X509 *certificate, int level) {
    const EVP_PKEY *key = X509_get0_pubkey(certificate);
    const char *type = key != NULL ? EVP_PKEY_get0_type_name(key) : NULL;
    if (type != NULL)
        buf_format(text, "has a %d-bit %s key", EVP_PKEY_get_bits(key), type);
    else
        buf_add(text, STR("has a key of an unknown kind"));
    buf_format(text,
               ", which OpenSSL's security level %d refuses. Replace it with one that has a "
               "stronger key, such as RSA of %d bits",
               level,
               rsa_bits_min[level < 2   ? 2
                            : level < 5 ? level
                                        : 5]);
}

static void describe_signature(struct buf *text, X509 *certificate, int level) {
    int digest = NID_undef;
    X509_get_signature_info(certificate, &digest, NULL, NULL, NULL);
    buf_format(text,
               "is signed with %s, which OpenSSL's security level %d refuses. Replace it with one "
               "that is signed with %s",
               OBJ_nid2sn(digest != NID_undef ? digest : X509_get_signature_nid(certificate)),
               level, level < 4 ? "SHA256" : "SHA512");
}

static int judge_and_note(const SSL *ssl, const SSL_CTX *context, int check, int bits, int nid,
                          void *subject, void *data) {
    struct tls_strength *strength = data;
    int accepted = strength->judge(ssl, context, check, bits, nid, subject, NULL);
    if (accepted || ((unsigned)check & SSL_SECOP_OTHER_TYPE) != SSL_SECOP_OTHER_CERT)
        return accepted;
    char name[200] = ""; /* X509_NAME_oneline escapes what is not printable. */
    X509_NAME_oneline(X509_get_subject_name(subject), name, sizeof name);
    struct buf text = {0};
    if (check == SSL_SECOP_CA_MD)
        describe_signature(&text, subject, SSL_CTX_get_security_level(context));
    else
        describe_key(&text, subject, SSL_CTX_get_security_level(context));
    (void)snprintf(strength->refusal, sizeof strength->refusal, "the %scertificate \"%s\" %s",
                   check == SSL_SECOP_CA_KEY ? "chain's " : "", name, buf_cstr(&text));
    buf_free(&text);
    return accepted;
}

void tls_strength_watch(struct tls_strength *strength, SSL_CTX *context) {
    *strength = (struct tls_strength){.judge = SSL_CTX_get_security_callback(context)};
    SSL_CTX_set_security_callback(context, judge_and_note);
    SSL_CTX_set0_security_ex_data(context, strength);
}

void tls_strength_end(const struct tls_strength *strength, SSL_CTX *context) {
    SSL_CTX_set_security_callback(context, strength->judge);
    SSL_CTX_set0_security_ex_data(context, NULL);
}
