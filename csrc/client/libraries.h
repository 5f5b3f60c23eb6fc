/*
 * libmunge and libsodium, each loaded at its first use. A site needs only the one that its
 * authentication uses, and neither's headers. tests/c/library_types.c holds these declarations to
 * the libraries' own.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#define SLINGSHOT_MUNGE_OPT_SOCKET 8
#define SLINGSHOT_MUNGE_OPT_UID_RESTRICTION 9

struct munge_ctx;

/* An `unsigned` result is a munge_err_t: 0 for success. */
struct slingshot_munge {
    struct munge_ctx *(*ctx_create)(void);
    void (*ctx_destroy)(struct munge_ctx *context);
    unsigned (*ctx_set)(struct munge_ctx *context, int option, ...);
    const char *(*ctx_strerror)(struct munge_ctx *context);
    const char *(*strerror)(unsigned error);
    unsigned (*encode)(char **credential, struct munge_ctx *context, const void *payload,
                       int length);
    unsigned (*decode)(const char *credential, struct munge_ctx *context, void **payload,
                       int *length, uid_t *uid, gid_t *gid);
};

#define SLINGSHOT_KEY_BYTES 32  /* of a sealed box's public key, and of its secret key */
#define SLINGSHOT_SEAL_BYTES 48 /* what sealing adds to a message */
#define SLINGSHOT_BASE64 3      /* both variants are those without padding */
#define SLINGSHOT_BASE64_URL 7

/* Each returns 0 for success, and sodium_init also 1. */
struct slingshot_sodium {
    int (*sodium_init)(void);
    int (*sodium_base642bin)(unsigned char *out, size_t size, const char *text, size_t length,
                             const char *ignored, size_t *used, const char **end, int variant);
    int (*crypto_box_keypair)(unsigned char *public_key, unsigned char *secret_key);
    int (*crypto_box_seal)(unsigned char *box, const unsigned char *message,
                           unsigned long long length, const unsigned char *public_key);
    int (*crypto_box_seal_open)(unsigned char *message, const unsigned char *box,
                                unsigned long long length, const unsigned char *public_key,
                                const unsigned char *secret_key);
};

/* Each returns NULL if the library cannot be loaded, and tries again at the next call. */
const struct slingshot_munge *slingshot_load_munge(void);
const struct slingshot_sodium *slingshot_load_sodium(void);

#define SLINGSHOT_NO_MUNGE                                                                         \
    "cannot load libmunge.so.2; install it, or set auth=slurm if Slurm's AuthType is auth/slurm"
#define SLINGSHOT_NO_SODIUM                                                                        \
    "cannot load libsodium, which auth=slurm needs; install libsodium 1.0.14 or later"
