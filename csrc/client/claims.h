/* Reads a token of auth/slurm, which is a JSON web token. Nothing here does I/O or trusts it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "libraries.h"

struct slingshot_claims {
    uint32_t uid; /* who had it signed */
    unsigned char *payload;
    size_t length;
};

/* Whether this is three parts in base64url, joined by dots. */
bool slingshot_is_token(const char *token);

/*
 * It checks no signature: have Slurm verify the token first. Returns false unless the token was
 * made on the sack socket and has a payload, which the caller frees.
 */
bool slingshot_read_claims(const struct slingshot_sodium *sodium, const char *token,
                           struct slingshot_claims *claims);
