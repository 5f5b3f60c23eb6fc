/* Frames over a stream socket under an absolute deadline. Functions return 0 or an errno value. */
#pragma once

#include <netdb.h>
#include <stddef.h>
#include <stdint.h>

#define SLINGSHOT_MAX_FRAME 65536

/* When to stop waiting. Either cause is reported as ECANCELED. */
struct slingshot_limit {
    int64_t deadline_ms; /* on slingshot_now_ms()'s clock */
    int cancel_fd;       /* becomes readable when the result is no longer wanted */
};

/* CLOCK_MONOTONIC. */
int64_t slingshot_now_ms(void);

/* Connect to whichever address accepts first, trying one more every `hedge_ms`. */
int slingshot_connect(const struct addrinfo *addresses, int hedge_ms,
                      const struct slingshot_limit *limit, int *fd);

int slingshot_send_all(int fd, const void *buffer, size_t size,
                       const struct slingshot_limit *limit);

/* ENODATA: the peer closed the connection first. */
int slingshot_receive_all(int fd, void *buffer, size_t size, const struct slingshot_limit *limit);

int slingshot_send_frame(int fd, const char *body, const struct slingshot_limit *limit);

/*
 * The caller frees *body, which gets a closing NUL. EMSGSIZE: the frame is empty or too long.
 * ENODATA: the peer closed the connection first.
 */
int slingshot_receive_frame(int fd, const struct slingshot_limit *limit, char **body,
                            size_t *length);
