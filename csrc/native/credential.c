#define _DEFAULT_SOURCE
#include "credential.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../client/libraries.h"

#define NO_MEMORY 5 /* MUNGE's code */

static unsigned open_context(const struct slingshot_munge *munge, const char *socket,
                             struct munge_ctx **context)
{
    *context = munge->ctx_create();
    if (!*context)
        return NO_MEMORY;
    return socket ? munge->ctx_set(*context, SLINGSHOT_MUNGE_OPT_SOCKET, socket) : 0;
}

static const struct slingshot_munge *load(struct credential_result *result)
{
    const struct slingshot_munge *munge = slingshot_load_munge();

    *result = (struct credential_result){0};
    if (!munge)
        strcpy(result->error, SLINGSHOT_NO_MUNGE);
    return munge;
}

static bool finish(const struct slingshot_munge *munge, struct munge_ctx *context, unsigned code,
                   struct credential_result *result)
{
    if (code) {
        const char *words = context ? munge->ctx_strerror(context) : NULL;

        snprintf(result->error, sizeof(result->error), "%s", words ? words : munge->strerror(code));
        /* MUNGE hands over the payload of an expired or replayed credential too. */
        credential_release(result);
    }
    if (context)
        munge->ctx_destroy(context);
    return !code;
}

bool credential_encode(const char *socket, const char *payload, int length, int64_t reader,
                       struct credential_result *result)
{
    const struct slingshot_munge *munge = load(result);
    if (!munge)
        return false;

    struct munge_ctx *context;
    unsigned code = open_context(munge, socket, &context);
    if (!code && reader >= 0)
        code = munge->ctx_set(context, SLINGSHOT_MUNGE_OPT_UID_RESTRICTION, (uid_t)reader);
    if (!code)
        code = munge->encode(&result->data, context, payload, length);
    if (result->data)
        result->length = strlen(result->data);
    return finish(munge, context, code, result);
}

bool credential_decode(const char *socket, const char *credential, struct credential_result *result)
{
    const struct slingshot_munge *munge = load(result);
    if (!munge)
        return false;

    struct munge_ctx *context;
    unsigned code = open_context(munge, socket, &context);
    void *payload = NULL;
    int length = 0;
    uid_t uid = (uid_t)-1;

    if (!code)
        code = munge->decode(credential, context, &payload, &length, &uid, NULL);
    *result = (struct credential_result){.data = payload, .length = length, .uid = uid};
    return finish(munge, context, code, result);
}

void credential_release(struct credential_result *result)
{
    if (result->data)
        explicit_bzero(result->data, result->length);
    free(result->data);
    result->data = NULL;
    result->length = 0;
}
