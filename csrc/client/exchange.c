#include "exchange.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "thread.h"

#define MAX_HEDGE_MS 250
/* The pause before a retry doubles from the first of these to the second, less a random part. */
#define FIRST_PAUSE_MS 20
#define MAX_PAUSE_MS 200
/* With less time left than this, a retry could only time out. */
#define MIN_RETRY_MS 20
#define NEVER INT64_MAX

struct worker {
    struct exchange *exchange;
    bool finished; /* once set, the caller may read the attempt's outcome */
    struct slingshot_attempt attempt;
    int pause_ms;
    int64_t retry_at_ms; /* NEVER unless the attempt has finished and will be repeated */
    char earlier[SLINGSHOT_REASON_SIZE]; /* the last failure that was retried, or empty */
};

/* Reference-counted, because a worker that is stuck in DNS or MUNGE outlives the call. */
struct exchange {
    pthread_mutex_t lock; /* guards references, started and the workers but for their attempts */
    pthread_cond_t progress;
    size_t references;
    size_t started;
    struct slingshot_request request;
    size_t size;
    struct worker workers[]; /* one per server, in the order of asking */
};

static struct exchange *create(const struct slingshot_request *request, int timeout_ms)
{
    int servers = (int)request->servers.count, hedge_ms = timeout_ms / (2 * servers);
    size_t size = sizeof(struct exchange) + request->servers.count * sizeof(struct worker);
    struct exchange *exchange = calloc(1, size);
    if (!exchange)
        return NULL;
    exchange->size = size;
    exchange->references = 1;
    exchange->request = *request;
    exchange->request.hedge_ms = MIN(hedge_ms, MAX_HEDGE_MS);
    exchange->request.limit.deadline_ms = slingshot_now_ms() + timeout_ms;
    if ((exchange->request.limit.cancel_fd = eventfd(0, EFD_CLOEXEC)) < 0) {
        free(exchange);
        return NULL;
    }

    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&exchange->progress, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&exchange->lock, NULL);
    return exchange;
}

static void unlock_and_leave(struct exchange *exchange)
{
    bool last = --exchange->references == 0;
    pthread_mutex_unlock(&exchange->lock);
    if (!last)
        return;
    close(exchange->request.limit.cancel_fd);
    pthread_cond_destroy(&exchange->progress);
    pthread_mutex_destroy(&exchange->lock);
    explicit_bzero(exchange, exchange->size);
    free(exchange);
}

/* The pauses are random, so that the steps which a restart held up do not all return at once. */
static void plan_retry(struct worker *worker)
{
    const struct slingshot_request *request = worker->attempt.request;
    unsigned chance = 0;
    if (!request->persistent || !worker->attempt.transient)
        return;
    if (getrandom(&chance, sizeof chance, GRND_NONBLOCK) < 0)
        chance = (unsigned)getpid();
    int64_t at_ms =
        slingshot_now_ms() + worker->pause_ms - chance % (unsigned)(worker->pause_ms / 2);
    if (at_ms <= request->limit.deadline_ms - MIN_RETRY_MS)
        worker->retry_at_ms = at_ms;
    worker->pause_ms = MIN(2 * worker->pause_ms, MAX_PAUSE_MS);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    slingshot_run_attempt(&worker->attempt);
    pthread_mutex_lock(&worker->exchange->lock);
    worker->finished = true;
    plan_retry(worker);
    pthread_cond_signal(&worker->exchange->progress);
    unlock_and_leave(worker->exchange);
    return NULL;
}

static void start_attempt(struct worker *worker, size_t server, bool wants_reply)
{
    worker->attempt = (struct slingshot_attempt){
        .request = &worker->exchange->request,
        .server = server,
        .wants_reply = wants_reply,
        .waiting_for = "a thread to start",
    };
    worker->retry_at_ms = NEVER;
    worker->finished = !slingshot_check(&worker->attempt, "cannot start a thread",
                                        slingshot_start_thread(work, worker));
    worker->exchange->references += !worker->finished;
}

static void start_next(struct exchange *exchange, size_t first)
{
    enum slingshot_op op = exchange->request.op;
    size_t turn = exchange->started++;
    bool more = exchange->started < exchange->request.servers.count;
    struct worker *worker = &exchange->workers[turn];

    worker->exchange = exchange;
    worker->pause_ms = FIRST_PAUSE_MS;
    size_t server = turn == 0 ? first : turn <= first ? turn - 1 : turn;
    /* A release waits for its acknowledgement only if another server is left to try. */
    start_attempt(worker, server, op == SLINGSHOT_OP_GRANT || (op == SLINGSHOT_OP_RELEASE && more));
}

/* Starts the retries that are due. Returns the time of the next one, or NEVER. */
static int64_t start_retries(struct exchange *exchange, int64_t now)
{
    int64_t next_ms = NEVER;
    for (size_t i = 0; i < exchange->started; i++) {
        struct worker *worker = &exchange->workers[i];
        const struct slingshot_attempt *failed = &worker->attempt;
        if (worker->retry_at_ms <= now) {
            strcpy(worker->earlier, failed->succeeded ? failed->reply.reason : failed->problem);
            start_attempt(worker, failed->server, true);
        }
        next_ms = MIN(next_ms, worker->retry_at_ms);
    }
    return next_ms;
}

static bool succeeded(const struct worker *worker)
{
    return worker->finished && worker->attempt.succeeded;
}

static bool settles_request(const struct worker *worker)
{
    return succeeded(worker) && worker->attempt.reply.status != SLINGSHOT_UNAVAILABLE;
}

static const struct worker *find(const struct exchange *exchange,
                                 bool (*wanted)(const struct worker *))
{
    for (size_t i = 0; i < exchange->started; i++)
        if (wanted(&exchange->workers[i]))
            return &exchange->workers[i];
    return NULL;
}

static bool is_running(const struct worker *worker)
{
    return !worker->finished;
}

static bool fell_short(const struct worker *worker)
{
    return !succeeded(worker);
}

static void await_progress(struct exchange *exchange, int64_t until_ms)
{
    struct timespec until = {.tv_sec = until_ms / 1000, .tv_nsec = until_ms % 1000 * 1000000};
    pthread_cond_timedwait(&exchange->progress, &exchange->lock, &until);
}

/* Returns the worker whose outcome to report, or NULL if no daemon was heard from. */
static const struct worker *ask_in_turn(struct exchange *exchange, size_t first)
{
    const struct slingshot_request *request = &exchange->request;
    int64_t deadline_ms = request->limit.deadline_ms, hedge_at_ms;

    start_next(exchange, first);
    hedge_at_ms = slingshot_now_ms() + request->hedge_ms;
    for (;;) {
        const struct worker *winner = find(exchange, settles_request);
        if (winner)
            return winner;
        int64_t now = slingshot_now_ms();
        bool more = exchange->started < request->servers.count;
        if (now >= deadline_ms)
            return find(exchange, succeeded);
        int64_t wake_ms = MIN(start_retries(exchange, now), more ? hedge_at_ms : NEVER);
        if (more && (now >= hedge_at_ms || exchange->workers[exchange->started - 1].finished)) {
            start_next(exchange, first);
            hedge_at_ms = now + request->hedge_ms;
        } else if (wake_ms != NEVER || find(exchange, is_running)) {
            await_progress(exchange, MIN(wake_ms, deadline_ms));
        } else {
            return find(exchange, succeeded);
        }
    }
}

/* Sends to every server at once. Returns NULL if any failed, else a worker whose status is OK. */
static const struct worker *tell_all(struct exchange *exchange)
{
    int64_t deadline_ms = exchange->request.limit.deadline_ms;
    while (exchange->started < exchange->request.servers.count)
        start_next(exchange, 0);
    while (find(exchange, is_running) && slingshot_now_ms() < deadline_ms)
        await_progress(exchange, deadline_ms);
    return find(exchange, fell_short) ? NULL : &exchange->workers[0];
}

/*
 * A daemon that returns just before the deadline has too little time, and may blame Slurm or the
 * fabric manager for that. So a reason also names the different failure that used up the time.
 */
static size_t describe_earlier(const struct worker *worker, const char *latest, char *error,
                               size_t used, size_t size)
{
    if (used >= size || !worker->earlier[0] || strcmp(worker->earlier, latest) == 0)
        return used;
    return used +
           (size_t)snprintf(error + used, size - used, " (before that: %s)", worker->earlier);
}

static void describe_failures(const struct exchange *exchange, char *error, size_t size)
{
    size_t used = 0;
    for (size_t i = 0; i < exchange->started && used < size; i++) {
        const struct worker *worker = &exchange->workers[i];
        const struct slingshot_attempt *attempt = &worker->attempt;
        if (succeeded(worker))
            continue;
        bool timed_out = !worker->finished || !attempt->problem[0];
        const char *detail = timed_out ? attempt->waiting_for : attempt->problem;
        used += (size_t)snprintf(error + used, size - used, "%sdaemon %s: %s%s", used ? "; " : "",
                                 exchange->request.servers.list[attempt->server].label,
                                 timed_out ? "timed out waiting for " : "", detail);
        used = describe_earlier(worker, detail, error, used, size);
    }
}

enum slingshot_status slingshot_exchange(const struct slingshot_request *request, size_t first,
                                         int timeout_ms, struct slingshot_grant *grant, char *error,
                                         size_t error_size)
{
    struct exchange *exchange = create(request, timeout_ms);
    if (!exchange) {
        snprintf(error, error_size, "cannot prepare the request: %m");
        return SLINGSHOT_UNAVAILABLE;
    }

    pthread_mutex_lock(&exchange->lock);
    const struct worker *heard =
        request->op == SLINGSHOT_OP_END ? tell_all(exchange) : ask_in_turn(exchange, first);
    enum slingshot_status status = heard ? heard->attempt.reply.status : SLINGSHOT_UNAVAILABLE;
    if (!heard) {
        describe_failures(exchange, error, error_size);
    } else if (status != SLINGSHOT_OK) {
        const char *reason = heard->attempt.reply.reason;
        size_t used = (size_t)snprintf(error, error_size, "%s", reason);
        if (status == SLINGSHOT_UNAVAILABLE)
            describe_earlier(heard, reason, error, used, error_size);
    } else if (grant) {
        *grant = heard->attempt.reply.grant;
        grant->server = (uint32_t)heard->attempt.server;
        if (grant->addrs < request->addrs)
            snprintf(error, error_size, "%s", heard->attempt.reply.reason);
    }
    eventfd_write(exchange->request.limit.cancel_fd, 1);
    unlock_and_leave(exchange);
    return status;
}
