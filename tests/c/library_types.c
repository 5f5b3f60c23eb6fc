/* Compiles only if libraries.h declares libmunge and libsodium as their own headers do. */
#include <munge.h>
#include <sodium.h>

#include "libraries.h"

#define SAME(a, b) _Static_assert((a) == (b), #a)
#define SAME_TYPE(a, b) SAME(__builtin_types_compatible_p(__typeof__(a), __typeof__(b)), 1)
#define MUNGE(name) SAME_TYPE(slingshot_load_munge()->name, &munge_##name)
#define SODIUM(name) SAME_TYPE(slingshot_load_sodium()->name, &name)

MUNGE(ctx_create);
MUNGE(ctx_destroy);
MUNGE(ctx_set);
MUNGE(ctx_strerror);
MUNGE(strerror);
MUNGE(encode);
MUNGE(decode);
SAME(SLINGSHOT_MUNGE_OPT_SOCKET, MUNGE_OPT_SOCKET);
SAME(SLINGSHOT_MUNGE_OPT_UID_RESTRICTION, MUNGE_OPT_UID_RESTRICTION);

SODIUM(sodium_init);
SODIUM(sodium_base642bin);
SODIUM(crypto_box_keypair);
SODIUM(crypto_box_seal);
SODIUM(crypto_box_seal_open);
SAME(SLINGSHOT_KEY_BYTES, crypto_box_PUBLICKEYBYTES);
SAME(SLINGSHOT_KEY_BYTES, crypto_box_SECRETKEYBYTES);
SAME(SLINGSHOT_SEAL_BYTES, crypto_box_SEALBYTES);
SAME(SLINGSHOT_BASE64, sodium_base64_VARIANT_ORIGINAL_NO_PADDING);
SAME(SLINGSHOT_BASE64_URL, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
