#include "attempt.h"

#include <errno.h>
#include <inttypes.h>
#include <munge.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define NONCE_BYTES 16
#define NONCE_SIZE (2 * NONCE_BYTES + 1)

/* Always returns false, for the caller to pass on. */
__attribute__((format(printf, 2, 3))) static bool fail(struct slingshot_attempt *attempt,
                                                       const char *format, ...)
{
    char text[sizeof attempt->problem];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    slingshot_copy_printable(attempt->problem, sizeof attempt->problem, text, strlen(text));
    return false;
}

void slingshot_fail_attempt(struct slingshot_attempt *attempt, const char *action, int error)
{
    errno = error;
    if (error != ECANCELED)
        fail(attempt, "%s: %m", action);
}

static bool fail_munge(struct slingshot_attempt *attempt, const char *action, munge_ctx_t munge,
                       munge_err_t error)
{
    const char *detail = munge_ctx_strerror(munge);
    return fail(attempt, "%s: %s", action, detail ? detail : munge_strerror(error));
}

static bool connect_to_server(struct slingshot_attempt *attempt, int *fd)
{
    const struct slingshot_request *request = attempt->request;
    const struct slingshot_server *server = &request->servers.list[attempt->server];
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;

    attempt->waiting_for = "the host name's lookup";
    int error = getaddrinfo(server->host, server->port, &hints, &addresses);
    if (error)
        return fail(attempt, "cannot look up the host: %s", gai_strerror(error));

    attempt->waiting_for = "the connection";
    error = slingshot_connect(addresses, request->hedge_ms, &request->limit, fd);
    freeaddrinfo(addresses);
    if (error)
        slingshot_fail_attempt(attempt, "cannot connect", error);
    return !error;
}

static bool make_nonce(struct slingshot_attempt *attempt, char nonce[NONCE_SIZE])
{
    unsigned char bytes[NONCE_BYTES];
    if (getrandom(bytes, sizeof bytes, 0) != (ssize_t)sizeof bytes)
        return fail(attempt, "cannot get random bytes: %m");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(nonce + 2 * i, 3, "%02x", bytes[i]);
    return true;
}

static bool send_request(struct slingshot_attempt *attempt, int fd, munge_ctx_t munge,
                         const char *nonce)
{
    const struct slingshot_request *request = attempt->request;
    char payload[sizeof request->lines + 128], last_line[32] = "", *credential = NULL;
    int64_t wait_ms = request->limit.deadline_ms - slingshot_now_ms();

    if (request->op == SLINGSHOT_OP_GRANT)
        snprintf(last_line, sizeof last_line, "wait_ms=%" PRId64 "\n", wait_ms > 1 ? wait_ms : 1);
    else if (!attempt->wants_reply)
        snprintf(last_line, sizeof last_line, "ack=0\n");
    int length = snprintf(payload, sizeof payload, "%snonce=%s\n%s", request->lines, nonce,
                          last_line);

    attempt->waiting_for = "this host's munged";
    munge_err_t refusal = munge_encode(&credential, munge, payload, length);
    if (refusal != EMUNGE_SUCCESS)
        return fail_munge(attempt, "MUNGE cannot sign the request", munge, refusal);

    attempt->waiting_for = "the connection";
    int error = slingshot_send_frame(fd, credential, &request->limit);
    free(credential);
    if (error)
        slingshot_fail_attempt(attempt, "cannot send", error);
    return !error;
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

/* Root needs no lookup, so a root daemon works while the user database does not. */
static bool check_sender(struct slingshot_attempt *attempt, uid_t sender)
{
    const char *user = attempt->request->daemon_user;
    uint32_t trusted = 0;
    if (sender == 0)
        return true;

    attempt->waiting_for = "the lookup of daemon_user";
    int error = slingshot_number(user, &trusted) ? 0 : look_up_user(user, &trusted);
    if (error == ENOENT)
        return fail(attempt, "the reply is from uid %u, and daemon_user %s does not exist", sender,
                    user);
    if (error) {
        slingshot_fail_attempt(attempt, "cannot look up daemon_user", error);
        return false;
    }
    if (sender != trusted)
        return fail(attempt, "the reply is from uid %u, not root or daemon_user %s", sender, user);
    return true;
}

static bool open_reply(struct slingshot_attempt *attempt, munge_ctx_t munge,
                       const char *credential, const char *nonce)
{
    void *payload = NULL;
    int length = 0;
    uid_t sender;
    bool trusted = false;

    attempt->waiting_for = "this host's munged";
    munge_err_t refusal = munge_decode(credential, munge, &payload, &length, &sender, NULL);
    if (refusal != EMUNGE_SUCCESS) {
        fail_munge(attempt, "MUNGE rejects the reply", munge, refusal);
    } else if (check_sender(attempt, sender)) {
        const char *problem =
            slingshot_parse_reply(payload, (size_t)length, nonce,
                                  attempt->request->op == SLINGSHOT_OP_GRANT, &attempt->reply);
        trusted = !problem || fail(attempt, "%s", problem);
    }
    /* MUNGE returns the payload of an expired or replayed credential too. */
    if (payload)
        explicit_bzero(payload, (size_t)length);
    free(payload);
    return trusted;
}

static bool receive_reply(struct slingshot_attempt *attempt, int fd, munge_ctx_t munge,
                          const char *nonce)
{
    char *frame;
    size_t length;
    bool trusted = false;

    attempt->waiting_for = "a reply";
    int error = slingshot_receive_frame(fd, &attempt->request->limit, &frame, &length);
    if (error == ENODATA)
        fail(attempt, "the connection closed without a whole reply");
    else if (error == EMSGSIZE)
        fail(attempt, "the reply is empty or too long; is this the daemon's port?");
    else if (error)
        slingshot_fail_attempt(attempt, "cannot read the reply", error);
    else if (frame[0] == '!')
        fail(attempt, "unauthenticated refusal: %.200s", frame + 1);
    else
        trusted = open_reply(attempt, munge, frame, nonce);
    free(frame);
    return trusted;
}

void slingshot_run_attempt(struct slingshot_attempt *attempt)
{
    const char *munge_socket = attempt->request->munge_socket;
    char nonce[NONCE_SIZE];
    int fd = -1;

    munge_ctx_t munge = munge_ctx_create();
    if (!munge || (munge_socket[0] && munge_ctx_set(munge, MUNGE_OPT_SOCKET, munge_socket)))
        slingshot_fail_attempt(attempt, "cannot set up MUNGE", ENOMEM);
    else
        attempt->succeeded = make_nonce(attempt, nonce) && connect_to_server(attempt, &fd) &&
                             send_request(attempt, fd, munge, nonce) &&
                             (!attempt->wants_reply || receive_reply(attempt, fd, munge, nonce));
    if (fd >= 0)
        close(fd);
    if (munge)
        munge_ctx_destroy(munge);
}
