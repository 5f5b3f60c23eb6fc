/* One HTTP exchange through libcurl. Nothing here logs, follows a redirect or uses a proxy. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum rest_failure {
    REST_OK,
    REST_NAME_NOT_FOUND,
    REST_REFUSED,
    REST_UNREACHABLE,
    REST_TIMED_OUT,
    REST_SERVER_CERT_UNTRUSTED,
    REST_SERVER_CERT_EXPIRED,
    REST_SERVER_CERT_NOT_YET_VALID,
    REST_SERVER_CERT_WRONG_NAME,
    REST_CLIENT_CERT_REJECTED,
    REST_CLIENT_CERT_UNUSABLE,
    REST_CA_UNUSABLE,
    REST_HANDSHAKE,
    REST_CLOSED_AFTER_HANDSHAKE,
    REST_DROPPED,
    REST_TOO_LARGE,
    REST_OTHER
};

struct rest_reply {
    long status;
    long retry_after; /* seconds; 0 if the server named none */
    const char *body; /* owned by the handle, until its next request */
    size_t length;
    const char *detail; /* libcurl's text for a failure; owned by the handle too */
};

/* A handle keeps its connection open between requests. One thread may use it at a time. */
struct rest_handle;

/* Call before the first rest_open, from one thread. */
bool rest_init(void);

/* Each file may be NULL. Without ca, the system's store is trusted. Returns NULL on failure. */
struct rest_handle *rest_open(const char *ca, const char *cert, const char *key, bool verify);
void rest_close(struct rest_handle *handle);

/* headers ends with NULL; body may be NULL. timeout_ms covers the whole exchange. */
enum rest_failure rest_request(struct rest_handle *handle, const char *method, const char *url,
                               char **headers, const char *body, long timeout_ms, size_t max_reply,
                               struct rest_reply *reply);
