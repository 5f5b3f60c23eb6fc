#include "sealed.h"

#include "../client/libraries.h"

_Static_assert(SEALED_KEY_BYTES == SLINGSHOT_KEY_BYTES &&
                   SEALED_EXTRA_BYTES == SLINGSHOT_SEAL_BYTES,
               "cffi reads no #include, so sealed.h repeats these sizes");

const char *sealed_load(void)
{
    return slingshot_load_sodium() ? NULL : SLINGSHOT_NO_SODIUM;
}

bool sealed_keypair(unsigned char *public_key, unsigned char *secret_key)
{
    const struct slingshot_sodium *sodium = slingshot_load_sodium();
    return sodium && sodium->crypto_box_keypair(public_key, secret_key) == 0;
}

bool sealed_seal(unsigned char *box, const unsigned char *message, size_t length,
                 const unsigned char *public_key)
{
    const struct slingshot_sodium *sodium = slingshot_load_sodium();
    return sodium && sodium->crypto_box_seal(box, message, length, public_key) == 0;
}

bool sealed_open(unsigned char *message, const unsigned char *box, size_t length,
                 const unsigned char *public_key, const unsigned char *secret_key)
{
    const struct slingshot_sodium *sodium = slingshot_load_sodium();
    return sodium &&
           sodium->crypto_box_seal_open(message, box, length, public_key, secret_key) == 0;
}
