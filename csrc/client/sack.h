/*
 * The Unix socket on which sackd, slurmd and slurmctld sign and verify tokens for auth/slurm.
 * libslurm's own client has no public header and no time limit. Functions return 0 or an errno
 * value, and a connection serves one request.
 */
#pragma once

#include <stdbool.h>

#include "transport.h"

/* Where to look before the usual places. Either may be empty. */
struct slingshot_sack {
    char named[108]; /* by $SLURM_SACK_SOCKET, which rules out every other place */
    char of_cluster[108];
};

/* Reads the environment, so call it in the caller's thread. False if the variable is too long. */
bool slingshot_sack_locate(const char *cluster, struct slingshot_sack *sack);

int slingshot_sack_connect(const struct slingshot_sack *sack, const struct slingshot_limit *limit,
                           int *fd);

/*
 * Makes a token that any user may verify. The caller frees *token, even after a failure.
 * Give at least 16 bytes: Slurm 24.11's buffer is too small for the base64 of a very short payload.
 */
int slingshot_sack_create(int fd, const void *payload, size_t length,
                          const struct slingshot_limit *limit, char **token);

/* EKEYREJECTED: the token is forged, has expired, or is for another user. */
int slingshot_sack_verify(int fd, const char *token, const struct slingshot_limit *limit);
