/* MUNGE credentials. socket may be NULL for MUNGE's default. Each call returns false on failure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct credential_result {
    char *data; /* the credential or the payload; NULL if empty */
    size_t length;
    uint32_t uid; /* who made a decoded credential */
    char error[256];
};

/* Only the uid `reader` can decode the credential, or anyone if that is negative. */
bool credential_encode(const char *socket, const char *payload, int length, int64_t reader,
                       struct credential_result *result);
bool credential_decode(const char *socket, const char *credential,
                       struct credential_result *result);

/* Wipes and frees the result's data. */
void credential_release(struct credential_result *result);
