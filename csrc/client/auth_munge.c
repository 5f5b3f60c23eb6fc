/* MUNGE signs a message, encrypts it and refuses a replay, all by itself. */
#include <errno.h>
#include <string.h>

#include "auth.h"

/* Returns NULL on failure. */
static struct munge_ctx *start(struct slingshot_attempt *attempt,
                               const struct slingshot_munge *munge)
{
    const char *socket = attempt->request->munge_socket;
    attempt->waiting_for = "this host's munged";
    if (!munge) {
        slingshot_fail(attempt, SLINGSHOT_NO_MUNGE);
        return NULL;
    }
    struct munge_ctx *context = munge->ctx_create();
    if (context && (!socket[0] || !munge->ctx_set(context, SLINGSHOT_MUNGE_OPT_SOCKET, socket)))
        return context;
    if (context)
        munge->ctx_destroy(context);
    slingshot_check(attempt, "cannot set up MUNGE", ENOMEM);
    return NULL;
}

static bool finish(struct slingshot_attempt *attempt, const struct slingshot_munge *munge,
                   struct munge_ctx *context, const char *action, unsigned error)
{
    if (error) {
        const char *detail = munge->ctx_strerror(context);
        slingshot_fail(attempt, "%s: %s", action, detail ? detail : munge->strerror(error));
    }
    munge->ctx_destroy(context);
    return !error;
}

static bool sign(struct slingshot_attempt *attempt, struct slingshot_keys *keys,
                 const char *message, char **credential)
{
    (void)keys;
    const struct slingshot_munge *munge = slingshot_load_munge();
    struct munge_ctx *context = start(attempt, munge);
    return context && finish(attempt, munge, context, "MUNGE cannot sign the request",
                             munge->encode(credential, context, message, (int)strlen(message)));
}

static bool open_reply(struct slingshot_attempt *attempt, const struct slingshot_keys *keys,
                       const char *credential, struct slingshot_opened *opened)
{
    (void)keys;
    const struct slingshot_munge *munge = slingshot_load_munge();
    struct munge_ctx *context = start(attempt, munge);
    if (!context)
        return false;
    /* MUNGE returns the payload of an expired or replayed credential too. */
    int length = 0;
    unsigned error =
        munge->decode(credential, context, &opened->message, &length, &opened->sender, NULL);
    opened->length = (size_t)length;
    return finish(attempt, munge, context, "MUNGE rejects the reply", error);
}

const struct slingshot_auth slingshot_auth_munge = {sign, open_reply};
