#include "transport.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define MAX_CONNECTING 16

int64_t slingshot_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/*
 * Wait for an event, or for `wake_ms` to come. fds[0] is filled in here, for cancellation. What is
 * there already counts even past the deadline: it may have come while the process was stopped.
 */
static int await_events(struct pollfd *fds, nfds_t count, int64_t wake_ms,
                        const struct slingshot_limit *limit)
{
    fds[0] = (struct pollfd){.fd = limit->cancel_fd, .events = POLLIN};
    if (wake_ms > limit->deadline_ms)
        wake_ms = limit->deadline_ms;
    for (;;) {
        int64_t now = slingshot_now_ms();
        int ready = poll(fds, count, wake_ms > now ? (int)(wake_ms - now) : 0);
        if (ready >= 0)
            return fds[0].revents || (!ready && now >= limit->deadline_ms) ? ECANCELED : 0;
        if (errno != EINTR)
            return errno;
    }
}

static int await_socket(int fd, short events, const struct slingshot_limit *limit)
{
    struct pollfd fds[2] = {[1] = {.fd = fd, .events = events}};
    return await_events(fds, 2, limit->deadline_ms, limit);
}

static int start_connecting(const struct addrinfo *address, int *fd)
{
    int on = 1;
    *fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*fd < 0)
        return errno;
    setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(*fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS)
        return 0;
    int error = errno;
    close(*fd);
    return error;
}

static int connect_result(int fd)
{
    int error;
    socklen_t size = sizeof error;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

int slingshot_connect(const struct addrinfo *addresses, int hedge_ms,
                      const struct slingshot_limit *limit, int *fd)
{
    struct pollfd fds[1 + MAX_CONNECTING];
    nfds_t count = 1;
    int error = EHOSTUNREACH, started;

    for (*fd = -1; *fd < 0 && (addresses || count > 1);) {
        if (addresses && count <= MAX_CONNECTING) {
            error = start_connecting(addresses, &started);
            addresses = addresses->ai_next;
            if (error)
                continue;
            fds[count++] = (struct pollfd){.fd = started, .events = POLLOUT};
        }
        int64_t wake_ms = addresses ? slingshot_now_ms() + hedge_ms : limit->deadline_ms;
        if ((error = await_events(fds, count, wake_ms, limit)))
            break;
        for (nfds_t i = count - 1; i > 0 && *fd < 0; i--) {
            if (!fds[i].revents)
                continue;
            if ((error = connect_result(fds[i].fd)))
                close(fds[i].fd);
            else
                *fd = fds[i].fd;
            fds[i] = fds[--count];
        }
    }
    while (count > 1)
        close(fds[--count].fd);
    return error;
}

int slingshot_send_all(int fd, const void *buffer, size_t size, const struct slingshot_limit *limit)
{
    for (size_t sent = 0; sent < size;) {
        int error = await_socket(fd, POLLOUT, limit);
        if (error)
            return error;
        ssize_t count =
            send(fd, (const char *)buffer + sent, size - sent, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count >= 0)
            sent += (size_t)count;
        else if (errno != EAGAIN && errno != EINTR)
            return errno;
    }
    return 0;
}

int slingshot_receive_all(int fd, void *buffer, size_t size, const struct slingshot_limit *limit)
{
    for (size_t received = 0; received < size;) {
        int error = await_socket(fd, POLLIN, limit);
        if (error)
            return error;
        ssize_t count = recv(fd, (char *)buffer + received, size - received, MSG_DONTWAIT);
        if (count > 0)
            received += (size_t)count;
        else if (count == 0)
            return ENODATA;
        else if (errno != EAGAIN && errno != EINTR)
            return errno;
    }
    return 0;
}

int slingshot_send_frame(int fd, const char *body, const struct slingshot_limit *limit)
{
    size_t length = strlen(body);
    uint32_t header = htonl((uint32_t)length);
    char *frame = malloc(sizeof header + length);
    if (!frame)
        return ENOMEM;
    memcpy(mempcpy(frame, &header, sizeof header), body, length);
    int error = slingshot_send_all(fd, frame, sizeof header + length, limit);
    free(frame);
    return error;
}

int slingshot_receive_frame(int fd, const struct slingshot_limit *limit, char **body,
                            size_t *length)
{
    uint32_t header;
    *body = NULL;
    int error = slingshot_receive_all(fd, &header, sizeof header, limit);
    if (error)
        return error;
    *length = ntohl(header);
    if (*length == 0 || *length > SLINGSHOT_MAX_FRAME)
        return EMSGSIZE;
    if (!(*body = calloc(1, *length + 1)))
        return ENOMEM;
    return slingshot_receive_all(fd, *body, *length, limit);
}
