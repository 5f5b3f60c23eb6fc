/* One request to one server. It can block past the deadline, so it runs in a thread of its own. */
#pragma once

#include <stdatomic.h>

#include "message.h"
#include "sack.h"
#include "servers.h"
#include "transport.h"

/* Room for a request's lines, with those that an attempt adds. */
#define SLINGSHOT_MESSAGE_SIZE (sizeof((struct slingshot_request *)NULL)->lines + 160)

enum slingshot_op {
    SLINGSHOT_OP_GRANT,
    SLINGSHOT_OP_READY,
    SLINGSHOT_OP_RELEASE,
    SLINGSHOT_OP_END
};

/* What the attempts of one call share. It points to nothing of the caller's. */
struct slingshot_request {
    enum slingshot_op op;
    char lines[768]; /* the request's lines; each attempt adds its nonce and time limit */
    const struct slingshot_auth *auth;
    char munge_socket[108]; /* empty for the default */
    struct slingshot_sack sack;
    char daemon_user[256];
    struct slingshot_servers servers;
    bool persistent; /* a server that is away is asked again, until the deadline */
    uint32_t addrs;  /* asked for, or 0. A grant of fewer comes with the daemon's reason */
    int hold_ms;     /* if set, one server is asked, and may keep the request this much longer */
    int hedge_ms;
    struct slingshot_limit limit;
};

struct slingshot_attempt {
    const struct slingshot_request *request;
    size_t server;
    bool wants_reply;
    bool has_successor; /* another server would be asked after this one */

    /* These may be read while the attempt runs. */
    _Atomic(const char *) waiting_for;
    atomic_bool acknowledged; /* the daemon has said that it is working on the request */

    /* The outcome. If `succeeded` is false and `problem` is empty, time ran out. */
    bool succeeded; /* a trusted reply came, or none was wanted */
    bool transient; /* the daemon was away or busy, so another try may do better */
    char problem[SLINGSHOT_REASON_SIZE];
    struct slingshot_reply reply;
};

void slingshot_run_attempt(struct slingshot_attempt *attempt);

/* Sets the attempt's problem. Always returns false, for the caller to pass on. */
__attribute__((format(printf, 2, 3))) bool slingshot_fail(struct slingshot_attempt *attempt,
                                                          const char *format, ...);

/*
 * Returns whether `error`, an errno value, is 0. If not, `action` and the error's text become the
 * attempt's problem, except for ECANCELED, which means that time ran out.
 */
bool slingshot_check(struct slingshot_attempt *attempt, const char *action, int error);
