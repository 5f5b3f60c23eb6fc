#include "waiting.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

/* A daemon that has frozen, or whose host has died, keeps a step no longer than this. */
#define MAX_HOLD_MS 30000
/* Between requests that no daemon holds, the pause doubles from the first to the second. */
#define FIRST_PAUSE_MS 100
#define MAX_PAUSE_MS 2000
/* A request with less time than this could only time out, and would hide the real cause. */
#define MIN_REQUEST_MS 100
#define NO_DAEMON "no_daemon"

static void add_wait(struct slingshot_request *request, const struct slingshot_ask *ask,
                     int64_t left_ms)
{
    size_t used = strlen(request->lines);
    snprintf(request->lines + used, sizeof request->lines - used,
             "waited_ms=%" PRId64 "\nleft_ms=%" PRId64 "\ncause=%s\n", ask->waited_ms, left_ms,
             ask->cause);
}

static bool is_unserved(const struct slingshot_call *call)
{
    return !call->heard || !strcmp(call->code, "wrong_cluster") || !strcmp(call->code, "version") ||
           !strcmp(call->code, "disabled");
}

/* Returns whether the cause is a new one. */
static bool tell_cause(const struct slingshot_call *call, struct slingshot_ask *ask)
{
    const char *cause = call->may_hold ? call->code : NO_DAEMON;
    if (strcmp(cause, ask->cause) == 0)
        return false;
    int64_t left = ask->wait.seconds - (ask->cause[0] ? ask->waited_ms / 1000 : 0);
    strcpy(ask->cause, cause);
    if (ask->wait.on_cause)
        ask->wait.on_cause(ask->wait.context, call->error, (uint32_t)MAX(left, 0));
    return true;
}

static enum slingshot_status wait_in_line(const struct slingshot_request *plain,
                                          struct slingshot_call *call, int timeout_ms,
                                          struct slingshot_ask *ask)
{
    enum slingshot_status status = SLINGSHOT_UNAVAILABLE;
    int64_t earlier_ms = ask->waited_ms, total_ms = (int64_t)ask->wait.seconds * 1000;
    int pause_ms = FIRST_PAUSE_MS;

    for (bool first = true, holds = false; !call->interrupted; first = false) {
        if (!first)
            ask->waited_ms = earlier_ms + slingshot_tick(call);
        int64_t left_ms = total_ms - ask->waited_ms, sent_ms = call->running_ms;
        if (left_ms < MIN_REQUEST_MS)
            left_ms = 0;
        if (!left_ms && ask->kind == SLINGSHOT_ASK_READY)
            break; /* the step's own request is the last try */

        struct slingshot_request request = *plain;
        add_wait(&request, ask, left_ms);
        request.persistent &= first || !left_ms;
        request.hold_ms = holds ? (int)MIN(left_ms, MAX_HOLD_MS) : 0;
        if (!request.hold_ms)
            call->server = 0;
        status = slingshot_exchange(&request, call,
                                    left_ms && !holds ? (int)MIN(left_ms, timeout_ms) : timeout_ms);
        if (first && ask->may_be_small && is_unserved(call) && !call->interrupted)
            return SLINGSHOT_SKIPPED;
        /* After a hold, the other daemons get their chance, unless this one has spoken for all. */
        bool asks_others = holds && status == SLINGSHOT_UNAVAILABLE && plain->servers.count > 1;
        if (!(call->passing || asks_others) || !left_ms || call->interrupted) {
            /* An answer to the first request took no waiting. */
            ask->waited_ms = earlier_ms + (first ? 0 : slingshot_tick(call));
            break;
        }

        ask->waited_ms = earlier_ms + slingshot_tick(call);
        bool is_new = tell_cause(call, ask);
        bool was_let_down = holds && !is_new && call->running_ms - sent_ms < request.hold_ms / 2;
        holds = call->may_hold && !asks_others;
        if (!call->may_hold || was_let_down) {
            slingshot_pause(call, MIN(slingshot_jitter(pause_ms), total_ms - ask->waited_ms));
            pause_ms = MIN(2 * pause_ms, MAX_PAUSE_MS);
        }
    }
    return status;
}

enum slingshot_status slingshot_keep_asking(const struct slingshot_request *request,
                                            struct slingshot_call *call, int timeout_ms,
                                            struct slingshot_ask *ask)
{
    if (!ask->wait.seconds) {
        enum slingshot_status status = slingshot_exchange(request, call, timeout_ms);
        return ask->may_be_small && is_unserved(call) ? SLINGSHOT_SKIPPED : status;
    }

    /* on_cause needs the whole reason, however little room the caller has for it. */
    char reason[SLINGSHOT_ERROR_SIZE] = "", *error = call->error;
    size_t error_size = call->error_size;
    call->error = reason;
    call->error_size = sizeof reason;
    enum slingshot_status status = wait_in_line(request, call, timeout_ms, ask);
    call->error = error;
    ask->is_ready = ask->kind == SLINGSHOT_ASK_READY && status == SLINGSHOT_OK;
    if (call->interrupted && status != SLINGSHOT_OK) {
        snprintf(error, error_size, "the wait was interrupted");
        return SLINGSHOT_UNAVAILABLE;
    }
    if (status != SLINGSHOT_OK || (call->grant && call->grant->addrs < ask->addrs))
        snprintf(error, error_size, "%s", reason);
    return status;
}
