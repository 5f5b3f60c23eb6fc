/* One request to one server. It can block past the deadline, so it runs in a thread of its own. */
#ifndef SLINGSHOT_ATTEMPT_H
#define SLINGSHOT_ATTEMPT_H

#include <stdatomic.h>

#include "message.h"
#include "servers.h"
#include "transport.h"

enum slingshot_op { SLINGSHOT_OP_GRANT, SLINGSHOT_OP_RELEASE, SLINGSHOT_OP_END };

/* What the attempts of one call share. It points to nothing of the caller's. */
struct slingshot_request {
    enum slingshot_op op;
    char lines[768];        /* all but those that differ between attempts */
    char munge_socket[108]; /* empty for the default */
    char daemon_user[256];
    struct slingshot_servers servers;
    int hedge_ms;
    struct slingshot_limit limit;
};

struct slingshot_attempt {
    const struct slingshot_request *request;
    size_t server;
    bool wants_reply;
    _Atomic(const char *) waiting_for; /* may be read while the attempt runs */

    /* The outcome. If it is neither a success nor a problem, time ran out. */
    bool succeeded; /* a trusted reply came, or none was wanted */
    char problem[SLINGSHOT_REASON_SIZE];
    struct slingshot_reply reply;
};

void slingshot_run_attempt(struct slingshot_attempt *attempt);

/* Record `action` and the text of an errno value as the attempt's problem. */
void slingshot_fail_attempt(struct slingshot_attempt *attempt, const char *action, int error);

#endif
