/* Failover: runs a request's attempts in threads, and stops waiting at the deadline. */
#pragma once

#include "attempt.h"

/* One call of the library, which may take several exchanges. Only the caller's thread uses it. */
struct slingshot_call {
    struct slingshot_grant *grant;     /* may be NULL */
    const struct slingshot_wait *wait; /* may be NULL */
    char *error;
    size_t error_size;
    size_t server; /* the one to ask first; afterwards, the one that was heard */

    /* Of the latest exchange. */
    bool heard;       /* a daemon replied */
    bool passing;     /* it failed in a way that waiting may mend */
    bool may_hold;    /* and the daemon that was heard would keep the step in its line */
    bool interrupted; /* by the wait's should_stop */
    char code[SLINGSHOT_CODE_SIZE];

    int64_t running_ms; /* the time so far, less any that the process spent stopped */
    int64_t ticked_ms;  /* when that was last brought up to date */
};

/* Ask one server after another. The request's hedge_ms and limit are ignored. */
enum slingshot_status slingshot_exchange(const struct slingshot_request *request,
                                         struct slingshot_call *call, int timeout_ms);

/* Updates and returns running_ms. A long gap between two ticks counts as time spent stopped. */
int64_t slingshot_tick(struct slingshot_call *call);

/* Sleeps for so much running time, unless interrupted. */
void slingshot_pause(struct slingshot_call *call, int64_t ms);

/* From half of `ms` to all of it, so that the steps which were held up do not return at once. */
int slingshot_jitter(int ms);
