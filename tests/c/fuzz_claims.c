/* A libFuzzer target: the input as a token of auth/slurm, and as the claims inside one. */
#include <assert.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "claims.h"

static bool read_token(const char *token)
{
    struct slingshot_claims claims;
    bool read = slingshot_read_claims(slingshot_load_sodium(), token, &claims);
    assert(read ? slingshot_is_token(token) && claims.length < strlen(token) : !claims.payload);
    free(claims.payload);
    return read;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *token = strndup((const char *)data, size);
    read_token(token);
    free(token);

    int variant = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
    size_t room = sodium_base64_encoded_len(size, variant);
    token = malloc(room + strlen("h..s"));
    strcat(sodium_bin2base64(stpcpy(token, "h."), room, data, size, variant), ".s");
    if (read_token(token))
        assert(memmem(data, size, "\"sack\"", 6) && memmem(data, size, "\"uid\"", 5));
    free(token);
    return 0;
}
