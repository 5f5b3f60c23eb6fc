#include "sack.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "claims.h"
#include "message.h"

#define VERSION (40 << 8) /* of Slurm 23.11, whose format later releases have kept */
#define CREATE 64001
#define VERIFY 64002
#define ANY_UID UINT32_MAX

bool slingshot_sack_locate(const char *cluster, struct slingshot_sack *sack)
{
    const char *named = secure_getenv("SLURM_SACK_SOCKET");
    int size = sizeof sack->named;
    if (!cluster[0] || strchr(cluster, '/') ||
        snprintf(sack->of_cluster, (size_t)size, "/run/slurm-%s/sack.socket", cluster) >= size)
        sack->of_cluster[0] = '\0';
    return snprintf(sack->named, (size_t)size, "%s", named ? named : "") < size;
}

/* Only a blocking connect waits for room in a Unix socket's backlog. SO_SNDTIMEO bounds it. */
static int connect_to(const char *path, const struct slingshot_limit *limit, int *fd)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int64_t left_ms = limit->deadline_ms - slingshot_now_ms();
    struct timeval left = {.tv_sec = left_ms / 1000, .tv_usec = left_ms % 1000 * 1000};
    if (left_ms <= 0)
        return ECANCELED;
    strcpy(address.sun_path, path);
    if ((*fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0)
        return errno;
    if (setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &left, sizeof left) == 0 &&
        connect(*fd, (struct sockaddr *)&address, sizeof address) == 0)
        return 0;
    int error = errno;
    close(*fd);
    if (error == EINTR) /* the process was stopped and continued */
        return connect_to(path, limit, fd);
    return error == EAGAIN ? ECANCELED : error;
}

int slingshot_sack_connect(const struct slingshot_sack *sack, const struct slingshot_limit *limit,
                           int *fd)
{
    /* In the order in which Slurm's commands try them. */
    const char *const paths[] = {sack->of_cluster, "/run/slurm/sack.socket",
                                 "/run/slurmctld/sack.socket", "/run/slurmdbd/sack.socket"};
    if (sack->named[0])
        return connect_to(sack->named, limit, fd);

    int telling = ENOENT;
    for (size_t i = 0; i < SLINGSHOT_COUNT(paths); i++) {
        int error = paths[i][0] ? connect_to(paths[i], limit, fd) : ENOENT;
        if (!error || error == ECANCELED)
            return error;
        if (error != ENOENT)
            telling = error;
    }
    return telling;
}

static char *put_number(char *at, size_t number)
{
    uint32_t bytes = htonl((uint32_t)number);
    return mempcpy(at, &bytes, sizeof bytes);
}

/* The version, the length of all that follows it, the request's number, and the data. */
static int send_request(int fd, uint32_t kind, const void *data, size_t length,
                        const struct slingshot_limit *limit)
{
    uint16_t version = htons(VERSION);
    size_t rest = (kind == CREATE ? 4 : 3) * sizeof(uint32_t) + length;
    char *request = malloc(sizeof version + rest);
    if (!request)
        return ENOMEM;
    char *at = put_number(put_number(mempcpy(request, &version, sizeof version), rest), kind);
    if (kind == CREATE)
        at = put_number(at, ANY_UID);
    memcpy(put_number(at, length), data, length);
    int error = slingshot_send_all(fd, request, sizeof version + rest, limit);
    free(request);
    return error;
}

int slingshot_sack_create(int fd, const void *payload, size_t length,
                          const struct slingshot_limit *limit, char **token)
{
    *token = NULL;
    int error = send_request(fd, CREATE, payload, length, limit);
    if (!error)
        error = slingshot_receive_frame(fd, limit, token, &length);
    return error ? error : slingshot_is_token(*token) ? 0 : EBADMSG;
}

int slingshot_sack_verify(int fd, const char *token, const struct slingshot_limit *limit)
{
    uint32_t result;
    int error = send_request(fd, VERIFY, token, strlen(token) + 1, limit);
    if (!error)
        error = slingshot_receive_all(fd, &result, sizeof result, limit);
    /* From 25.11, Slurm rejects a token by closing the connection. */
    return error == ENODATA || error == ECONNRESET || (!error && result != 0) ? EKEYREJECTED
                                                                              : error;
}
