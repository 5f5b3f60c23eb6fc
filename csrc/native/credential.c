#define _DEFAULT_SOURCE
#include "credential.h"

#include <munge.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

static munge_err_t open_context(const char *socket, munge_ctx_t *context)
{
	*context = munge_ctx_create();
	if (!*context)
		return EMUNGE_NO_MEMORY;
	return socket ? munge_ctx_set(*context, MUNGE_OPT_SOCKET, socket) : EMUNGE_SUCCESS;
}

static bool finish(munge_ctx_t context, munge_err_t code, struct credential_result *result)
{
	if (code) {
		const char *words = context ? munge_ctx_strerror(context) : NULL;

		snprintf(result->error, sizeof(result->error), "%s",
			 words ? words : munge_strerror(code));
		/* MUNGE hands over the payload of an expired or replayed credential too. */
		credential_release(result);
	}
	if (context)
		munge_ctx_destroy(context);
	return !code;
}

bool credential_encode(const char *socket, const char *payload, int length, int64_t reader,
		       struct credential_result *result)
{
	munge_ctx_t context;
	munge_err_t code = open_context(socket, &context);

	*result = (struct credential_result){ 0 };
	if (!code && reader >= 0)
		code = munge_ctx_set(context, MUNGE_OPT_UID_RESTRICTION, (uid_t)reader);
	if (!code)
		code = munge_encode(&result->data, context, payload, length);
	if (result->data)
		result->length = strlen(result->data);
	return finish(context, code, result);
}

bool credential_decode(const char *socket, const char *credential,
		       struct credential_result *result)
{
	munge_ctx_t context;
	munge_err_t code = open_context(socket, &context);
	void *payload = NULL;
	int length = 0;
	uid_t uid = (uid_t)-1;

	if (!code)
		code = munge_decode(credential, context, &payload, &length, &uid, NULL);
	*result = (struct credential_result){ .data = payload, .length = length, .uid = uid };
	return finish(context, code, result);
}

void credential_release(struct credential_result *result)
{
	if (result->data)
		explicit_bzero(result->data, result->length);
	free(result->data);
	result->data = NULL;
	result->length = 0;
}
