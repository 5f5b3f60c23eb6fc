/* Failover: runs a request's attempts in threads, and stops waiting at the deadline. */
#pragma once

#include "attempt.h"

/*
 * Ask server `first`, then the others in order. The request's hedge_ms and limit are ignored.
 * `grant` may be NULL.
 */
enum slingshot_status slingshot_exchange(const struct slingshot_request *request, size_t first,
                                         int timeout_ms, struct slingshot_grant *grant, char *error,
                                         size_t error_size);
