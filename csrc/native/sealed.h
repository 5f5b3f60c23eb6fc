/* libsodium's sealed boxes. Each call returns false on failure, or if libsodium is absent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { SEALED_KEY_BYTES = 32, SEALED_EXTRA_BYTES = 48 };

/* Returns NULL, or why libsodium cannot be used. */
const char *sealed_load(void);

bool sealed_keypair(unsigned char *public_key, unsigned char *secret_key);

/* A box is SEALED_EXTRA_BYTES longer than its message. `length` is that of the input. */
bool sealed_seal(unsigned char *box, const unsigned char *message, size_t length,
                 const unsigned char *public_key);
bool sealed_open(unsigned char *message, const unsigned char *box, size_t length,
                 const unsigned char *public_key, const unsigned char *secret_key);
