#include "exchange.h"

#include <errno.h>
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
/* The caller's thread wakes this often, to look at the clock and to ask whether to give up. */
#define TICK_MS 100
/* If it wakes this late, the process was stopped. */
#define STOPPED_MS 500
/* A daemon that has used all the time answers with less than this to spare. */
#define SPARE_MS 150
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
    struct slingshot_call *call; /* for the caller's thread only */
    size_t size;
    struct worker workers[]; /* one per server, in the order of asking */
};

static struct exchange *create(const struct slingshot_request *request, struct slingshot_call *call,
                               int timeout_ms)
{
    int servers = (int)request->servers.count, hedge_ms = timeout_ms / (2 * servers);
    size_t size = sizeof(struct exchange) + request->servers.count * sizeof(struct worker);
    struct exchange *exchange = calloc(1, size);
    if (!exchange)
        return NULL;
    exchange->size = size;
    exchange->references = 1;
    exchange->request = *request;
    exchange->call = call;
    exchange->request.hedge_ms = MIN(hedge_ms, MAX_HEDGE_MS);
    exchange->request.limit.deadline_ms = slingshot_now_ms() + request->hold_ms + timeout_ms;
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

int slingshot_jitter(int ms)
{
    unsigned chance = 0;
    if (getrandom(&chance, sizeof chance, GRND_NONBLOCK) < 0)
        chance = (unsigned)getpid();
    return ms - (int)(chance % (unsigned)(ms / 2));
}

static void plan_retry(struct worker *worker)
{
    const struct slingshot_request *request = worker->attempt.request;
    if (!request->persistent || !worker->attempt.transient)
        return;
    int64_t at_ms = slingshot_now_ms() + slingshot_jitter(worker->pause_ms);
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

static bool has_unasked(const struct exchange *exchange)
{
    return !exchange->request.hold_ms && exchange->started < exchange->request.servers.count;
}

static void start_attempt(struct worker *worker, size_t server)
{
    enum slingshot_op op = worker->exchange->request.op;
    bool has_successor = has_unasked(worker->exchange);
    worker->attempt = (struct slingshot_attempt){
        .request = &worker->exchange->request,
        .server = server,
        /* A release waits for its acknowledgement only if another server is left to try. */
        .wants_reply = op == SLINGSHOT_OP_RELEASE ? has_successor : op != SLINGSHOT_OP_END,
        .has_successor = has_successor,
        .waiting_for = "a thread to start",
    };
    worker->retry_at_ms = NEVER;
    worker->finished = !slingshot_check(&worker->attempt, "cannot start a thread",
                                        slingshot_start_thread(work, worker));
    worker->exchange->references += !worker->finished;
}

static void start_next(struct exchange *exchange)
{
    size_t turn = exchange->started++, first = exchange->call->server;
    struct worker *worker = &exchange->workers[turn];

    worker->exchange = exchange;
    worker->pause_ms = FIRST_PAUSE_MS;
    start_attempt(worker, turn == 0 ? first : turn <= first ? turn - 1 : turn);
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
            start_attempt(worker, failed->server);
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

static bool is_at_work(const struct worker *worker)
{
    return !worker->finished && worker->attempt.acknowledged;
}

static bool has_acknowledged(const struct worker *worker)
{
    return worker->attempt.acknowledged;
}

/* Silence or a failure, with time left for another daemon to do more than repeat the work. */
static bool may_ask_next(const struct exchange *exchange, int64_t left_ms)
{
    bool is_late = left_ms < MIN(SPARE_MS, exchange->request.hedge_ms);
    return has_unasked(exchange) && !find(exchange, is_late ? has_acknowledged : is_at_work);
}

static bool heard_passing_refusal(const struct worker *worker)
{
    return succeeded(worker) && worker->attempt.reply.passing;
}

static bool was_away(const struct worker *worker)
{
    const struct slingshot_attempt *attempt = &worker->attempt;
    return !succeeded(worker) && (!worker->finished || attempt->transient || !attempt->problem[0]);
}

int64_t slingshot_tick(struct slingshot_call *call)
{
    int64_t now = slingshot_now_ms(), gap_ms = call->ticked_ms ? now - call->ticked_ms : 0;
    call->running_ms += gap_ms < STOPPED_MS ? gap_ms : TICK_MS;
    call->ticked_ms = now;
    return call->running_ms;
}

static bool is_wanted(struct slingshot_call *call)
{
    if (call->wait && call->wait->should_stop && !call->interrupted)
        call->interrupted = call->wait->should_stop(call->wait->context);
    return !call->interrupted;
}

void slingshot_pause(struct slingshot_call *call, int64_t ms)
{
    int64_t until_ms = slingshot_tick(call) + ms;
    while (is_wanted(call) && (ms = until_ms - slingshot_tick(call)) > 0)
        nanosleep(&(struct timespec){.tv_nsec = MIN(ms, TICK_MS) * 1000000}, NULL);
}

/* Returns at `wake_ms` at the latest. `ms` is the running time that is left. */
static void await_progress(struct exchange *exchange, int64_t wake_ms, int64_t ms)
{
    int64_t until_ms = MIN(wake_ms, exchange->call->ticked_ms + MIN(ms, TICK_MS));
    struct timespec until = {.tv_sec = until_ms / 1000, .tv_nsec = until_ms % 1000 * 1000000};
    if (pthread_cond_timedwait(&exchange->progress, &exchange->lock, &until) == ETIMEDOUT)
        is_wanted(exchange->call);
}

/* Returns the worker whose outcome to report, or NULL if no daemon was heard from. */
static const struct worker *ask_in_turn(struct exchange *exchange, int64_t until_ms)
{
    const struct worker *winner;
    int64_t left_ms, hedge_at_ms = 0;

    while (!(winner = find(exchange, settles_request)) && !exchange->call->interrupted &&
           (left_ms = until_ms - slingshot_tick(exchange->call)) > 0) {
        int64_t now = slingshot_now_ms();
        bool more = !exchange->started || may_ask_next(exchange, left_ms);
        int64_t wake_ms = MIN(start_retries(exchange, now), more ? hedge_at_ms : NEVER);
        if (more && (now >= hedge_at_ms || exchange->workers[exchange->started - 1].finished)) {
            start_next(exchange);
            hedge_at_ms = now + exchange->request.hedge_ms;
        } else if (wake_ms != NEVER || find(exchange, is_running)) {
            await_progress(exchange, wake_ms, left_ms);
        } else {
            break;
        }
    }
    if (!winner)
        winner = find(exchange, heard_passing_refusal);
    return winner ? winner : find(exchange, succeeded);
}

/* Sends to every server at once. Returns NULL if any failed, else a worker whose status is OK. */
static const struct worker *tell_all(struct exchange *exchange, int64_t until_ms)
{
    int64_t left_ms;
    while (has_unasked(exchange))
        start_next(exchange);
    while (find(exchange, is_running) && (left_ms = until_ms - slingshot_tick(exchange->call)) > 0)
        await_progress(exchange, NEVER, left_ms);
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

static enum slingshot_status report(const struct exchange *exchange, const struct worker *heard)
{
    struct slingshot_call *call = exchange->call;
    call->heard = heard != NULL;
    call->may_hold = heard && heard->attempt.reply.passing;
    call->passing = find(exchange, was_away) != NULL;
    call->code[0] = '\0';
    if (!heard) {
        describe_failures(exchange, call->error, call->error_size);
        return SLINGSHOT_UNAVAILABLE;
    }

    const struct slingshot_reply *reply = &heard->attempt.reply;
    call->server = heard->attempt.server;
    call->passing = reply->passing || (call->passing && reply->status == SLINGSHOT_UNAVAILABLE);
    strcpy(call->code, reply->code);
    if (reply->status != SLINGSHOT_OK) {
        size_t used = (size_t)snprintf(call->error, call->error_size, "%s", reply->reason);
        if (reply->status == SLINGSHOT_UNAVAILABLE)
            describe_earlier(heard, reply->reason, call->error, used, call->error_size);
    } else if (call->grant) {
        *call->grant = reply->grant;
        call->grant->server = (uint32_t)call->server;
        if (call->grant->addrs < exchange->request.addrs)
            snprintf(call->error, call->error_size, "%s", reply->reason);
    }
    return reply->status;
}

enum slingshot_status slingshot_exchange(const struct slingshot_request *request,
                                         struct slingshot_call *call, int timeout_ms)
{
    int64_t began_ms = slingshot_tick(call), until_ms = began_ms + request->hold_ms + timeout_ms;
    int64_t stopped_ms = call->ticked_ms - call->running_ms;
    struct exchange *exchange = create(request, call, timeout_ms);
    if (!exchange) {
        snprintf(call->error, call->error_size, "cannot prepare the request: %m");
        call->heard = call->passing = call->may_hold = false;
        return SLINGSHOT_UNAVAILABLE;
    }

    pthread_mutex_lock(&exchange->lock);
    enum slingshot_status status = report(
        exchange, (request->op == SLINGSHOT_OP_END ? tell_all : ask_in_turn)(exchange, until_ms));
    eventfd_write(exchange->request.limit.cancel_fd, 1);
    unlock_and_leave(exchange);

    /* The attempts' and the daemon's clocks ran on while the process was stopped. */
    int64_t left_ms = began_ms + timeout_ms - slingshot_tick(call);
    bool was_stopped = call->ticked_ms - call->running_ms > stopped_ms;
    if (status == SLINGSHOT_UNAVAILABLE && was_stopped && left_ms > MIN_RETRY_MS &&
        !call->interrupted && !request->hold_ms)
        return slingshot_exchange(request, call, (int)left_ms);
    return status;
}
