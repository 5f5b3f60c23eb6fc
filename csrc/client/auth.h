/* The two ways to prove who sent a message: MUNGE, and the tokens of Slurm's auth/slurm. */
#pragma once

#include "attempt.h"
#include "libraries.h"

/* The key pair of one attempt, made by `sign` if its method needs one. Wipe it afterwards. */
struct slingshot_keys {
    unsigned char public_key[SLINGSHOT_KEY_BYTES];
    unsigned char secret_key[SLINGSHOT_KEY_BYTES];
};

/* An authentic reply. Wipe and free `message`, even if `open` failed. */
struct slingshot_opened {
    uid_t sender;
    void *message;
    size_t length;
};

/* On failure, each sets the attempt's problem. The caller frees *credential. */
struct slingshot_auth {
    bool (*sign)(struct slingshot_attempt *attempt, struct slingshot_keys *keys,
                 const char *message, char **credential);
    bool (*open)(struct slingshot_attempt *attempt, const struct slingshot_keys *keys,
                 const char *credential, struct slingshot_opened *opened);
};

extern const struct slingshot_auth slingshot_auth_munge, slingshot_auth_slurm;
