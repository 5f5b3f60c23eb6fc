/*
 * Slurm signs a token but does not encrypt it. So a request carries a fresh public key, and the
 * daemon puts its reply in a sealed box for that key. See docs/api.md.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "auth.h"
#include "claims.h"
#include "sack.h"

/* These start each payload, so that no token can pass for another kind, or for one of Slurm's. */
#define REQUEST_LABEL "slingshot-request\n"
#define REPLY_LABEL "slingshot-reply\n"

static bool connect_to_sack(struct slingshot_attempt *attempt, int *fd)
{
    const struct slingshot_sack *sack = &attempt->request->sack;
    attempt->waiting_for = "this host's sack socket (sackd, slurmd or slurmctld)";
    int error = slingshot_sack_connect(sack, &attempt->request->limit, fd);
    if (!error || error == ECANCELED)
        return !error;
    errno = error;
    if (sack->named[0])
        return slingshot_fail(attempt, "cannot reach SLURM_SACK_SOCKET=%s: %m", sack->named);
    return slingshot_fail(attempt, "cannot reach a sack.socket under /run: %m; auth=slurm needs "
                                   "sackd, slurmd or slurmctld on this host");
}

static bool sign(struct slingshot_attempt *attempt, struct slingshot_keys *keys,
                 const char *message, char **credential)
{
    /* Without a reply the key stays zero, so the job-end hint needs no libsodium. */
    if (attempt->wants_reply) {
        const struct slingshot_sodium *sodium = slingshot_load_sodium();
        if (!sodium || sodium->crypto_box_keypair(keys->public_key, keys->secret_key) != 0)
            return slingshot_fail(attempt, SLINGSHOT_NO_SODIUM);
    }
    char payload[sizeof REQUEST_LABEL + SLINGSHOT_KEY_BYTES + SLINGSHOT_MESSAGE_SIZE];
    char *end = mempcpy(stpcpy(payload, REQUEST_LABEL), keys->public_key, SLINGSHOT_KEY_BYTES);
    end = stpcpy(end, message);

    int fd;
    if (!connect_to_sack(attempt, &fd))
        return false;
    int error = slingshot_sack_create(fd, payload, (size_t)(end - payload),
                                      &attempt->request->limit, credential);
    close(fd);
    if (error == EMSGSIZE)
        return slingshot_fail(attempt, "Slurm's token is empty or over %d bytes",
                              SLINGSHOT_MAX_FRAME);
    return slingshot_check(attempt, "Slurm cannot sign the request", error);
}

static bool verify(struct slingshot_attempt *attempt, const char *token)
{
    int fd;
    if (!slingshot_is_token(token))
        return slingshot_fail(attempt, "the reply is not one of Slurm's tokens");
    if (!connect_to_sack(attempt, &fd))
        return false;
    int error = slingshot_sack_verify(fd, token, &attempt->request->limit);
    close(fd);
    if (error == EKEYREJECTED)
        return slingshot_fail(attempt, "Slurm rejects the reply: it has expired, or is under "
                                       "another slurm.key or for another user");
    return slingshot_check(attempt, "Slurm cannot verify the reply", error);
}

static bool unseal(const struct slingshot_sodium *sodium, const struct slingshot_keys *keys,
                   const struct slingshot_claims *claims, struct slingshot_opened *opened)
{
    size_t label = strlen(REPLY_LABEL);
    if (claims->length <= label + SLINGSHOT_SEAL_BYTES ||
        memcmp(claims->payload, REPLY_LABEL, label) != 0)
        return false;
    opened->sender = claims->uid;
    opened->length = claims->length - label - SLINGSHOT_SEAL_BYTES;
    opened->message = malloc(opened->length);
    return opened->message && sodium->crypto_box_seal_open(opened->message, claims->payload + label,
                                                           claims->length - label, keys->public_key,
                                                           keys->secret_key) == 0;
}

static bool open_reply(struct slingshot_attempt *attempt, const struct slingshot_keys *keys,
                       const char *token, struct slingshot_opened *opened)
{
    const struct slingshot_sodium *sodium = slingshot_load_sodium(); /* `sign` has loaded it */
    struct slingshot_claims claims;
    if (!verify(attempt, token))
        return false;
    if (!slingshot_read_claims(sodium, token, &claims))
        return slingshot_fail(attempt, "the reply's token is malformed");
    bool ours = unseal(sodium, keys, &claims, opened);
    free(claims.payload);
    return ours || slingshot_fail(attempt, "the reply is not sealed for this request");
}

const struct slingshot_auth slingshot_auth_slurm = {sign, open_reply};
