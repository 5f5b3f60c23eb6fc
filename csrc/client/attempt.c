#include "attempt.h"

#include <errno.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "auth.h"

#define NONCE_BYTES 16
#define NONCE_SIZE (2 * NONCE_BYTES + 1)

bool slingshot_fail(struct slingshot_attempt *attempt, const char *format, ...)
{
    char text[sizeof attempt->problem];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    slingshot_copy_printable(attempt->problem, sizeof attempt->problem, text, strlen(text));
    return false;
}

bool slingshot_check(struct slingshot_attempt *attempt, const char *action, int error)
{
    errno = error;
    return error == ECANCELED ? false : !error || slingshot_fail(attempt, "%s: %m", action);
}

static bool connect_to_server(struct slingshot_attempt *attempt, int *fd)
{
    const struct slingshot_request *request = attempt->request;
    const struct slingshot_server *server = &request->servers.list[attempt->server];
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;

    attempt->waiting_for = "the host name's lookup";
    /* Even an unknown name may be transient: in Kubernetes, a pod's name goes while it restarts. */
    attempt->transient = true;
    int error = getaddrinfo(server->host, server->port, &hints, &addresses);
    if (error)
        return slingshot_fail(attempt, "cannot look up the host: %s", gai_strerror(error));

    attempt->waiting_for = "the connection";
    error = slingshot_connect(addresses, request->hedge_ms, &request->limit, fd);
    freeaddrinfo(addresses);
    return slingshot_check(attempt, "cannot connect", error);
}

static bool make_nonce(struct slingshot_attempt *attempt, char nonce[NONCE_SIZE])
{
    unsigned char bytes[NONCE_BYTES];
    if (getrandom(bytes, sizeof bytes, 0) != (ssize_t)sizeof bytes)
        return slingshot_fail(attempt, "cannot get random bytes: %m");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(nonce + 2 * i, 3, "%02x", bytes[i]);
    return true;
}

static bool send_request(struct slingshot_attempt *attempt, int fd, struct slingshot_keys *keys,
                         const char *nonce)
{
    const struct slingshot_request *request = attempt->request;
    char message[SLINGSHOT_MESSAGE_SIZE], last_lines[96] = "", *credential = NULL;
    int64_t wait_ms = request->limit.deadline_ms - request->hold_ms - slingshot_now_ms();

    if (request->op == SLINGSHOT_OP_GRANT || request->op == SLINGSHOT_OP_READY) {
        int used =
            snprintf(last_lines, sizeof last_lines, "wait_ms=%" PRId64 "\n%s",
                     wait_ms > 1 ? wait_ms : 1, attempt->has_successor ? "progress=1\n" : "");
        if (request->hold_ms)
            snprintf(last_lines + used, sizeof last_lines - (size_t)used, "hold_ms=%d\n",
                     request->hold_ms);
    } else if (!attempt->wants_reply) {
        snprintf(last_lines, sizeof last_lines, "ack=0\n");
    }
    snprintf(message, sizeof message, "%snonce=%s\n%s", request->lines, nonce, last_lines);

    bool sent = attempt->transient = request->auth->sign(attempt, keys, message, &credential);
    if (sent) {
        attempt->waiting_for = "the connection";
        sent = slingshot_check(attempt, "cannot send",
                               slingshot_send_frame(fd, credential, &request->limit));
    }
    free(credential);
    return sent;
}

static int look_up_user(const char *name, uid_t *uid)
{
    struct passwd entry, *found = NULL;
    char strings[16384];
    int error = getpwnam_r(name, &entry, strings, sizeof strings, &found);
    if (!found)
        return error ? error : ENOENT;
    *uid = found->pw_uid;
    return 0;
}

/* Root is trusted without a lookup, so a daemon run as root needs no user database. */
static bool check_sender(struct slingshot_attempt *attempt, uid_t sender)
{
    const char *user = attempt->request->daemon_user;
    uint32_t trusted = 0;
    if (sender == 0)
        return true;

    attempt->waiting_for = "the lookup of daemon_user";
    int error = slingshot_number(user, &trusted) ? 0 : look_up_user(user, &trusted);
    if (error == ENOENT)
        return slingshot_fail(
            attempt, "the reply is from uid %u, and daemon_user %s does not exist", sender, user);
    if (!slingshot_check(attempt, "cannot look up daemon_user", error))
        return false;
    if (sender != trusted)
        return slingshot_fail(attempt, "the reply is from uid %u, not root or daemon_user %s",
                              sender, user);
    return true;
}

static bool open_reply(struct slingshot_attempt *attempt, const struct slingshot_keys *keys,
                       const char *credential, const char *nonce)
{
    struct slingshot_opened opened = {0};
    bool trusted = false;

    if (attempt->request->auth->open(attempt, keys, credential, &opened) &&
        check_sender(attempt, opened.sender)) {
        const char *problem =
            slingshot_parse_reply(opened.message, opened.length, nonce,
                                  attempt->request->op == SLINGSHOT_OP_GRANT, &attempt->reply);
        trusted = !problem || slingshot_fail(attempt, "%s", problem);
        attempt->transient = attempt->reply.status == SLINGSHOT_UNAVAILABLE &&
                             strcmp(attempt->reply.code, "busy") == 0;
    }
    if (opened.message)
        explicit_bzero(opened.message, opened.length);
    free(opened.message);
    return trusted;
}

static bool receive_message(struct slingshot_attempt *attempt, int fd,
                            const struct slingshot_keys *keys, const char *nonce)
{
    char *frame;
    size_t length;
    bool trusted = false;

    attempt->waiting_for = "a reply";
    int error = slingshot_receive_frame(fd, &attempt->request->limit, &frame, &length);
    attempt->transient = error ? error != EMSGSIZE : frame[0] == '!';
    if (error == ENODATA)
        slingshot_fail(attempt, "the connection closed without a whole reply");
    else if (error == EMSGSIZE)
        slingshot_fail(attempt, "the reply is empty or too long; is this the daemon's port?");
    else if (error)
        slingshot_check(attempt, "cannot read the reply", error);
    else if (frame[0] == '!')
        slingshot_fail(attempt, "unauthenticated refusal: %.200s", frame + 1);
    else
        trusted = open_reply(attempt, keys, frame, nonce);
    free(frame);
    return trusted;
}

static bool receive_reply(struct slingshot_attempt *attempt, int fd,
                          const struct slingshot_keys *keys, const char *nonce)
{
    if (!receive_message(attempt, fd, keys, nonce))
        return false;
    attempt->acknowledged = attempt->reply.working;
    return !attempt->acknowledged || receive_message(attempt, fd, keys, nonce);
}

void slingshot_run_attempt(struct slingshot_attempt *attempt)
{
    struct slingshot_keys keys = {0};
    char nonce[NONCE_SIZE];
    int fd = -1;

    attempt->succeeded = make_nonce(attempt, nonce) && connect_to_server(attempt, &fd) &&
                         send_request(attempt, fd, &keys, nonce) &&
                         (!attempt->wants_reply || receive_reply(attempt, fd, &keys, nonce));
    if (fd >= 0)
        close(fd);
    explicit_bzero(&keys, sizeof keys);
}
