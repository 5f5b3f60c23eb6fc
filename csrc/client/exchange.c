#include "exchange.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define MAX_HEDGE_MS 250
/* The default follows `ulimit -s`, which job scripts often set to many gigabytes. */
#define STACK_SIZE (1024 * 1024)

struct worker {
    struct exchange *exchange;
    bool finished; /* from then on, the caller may read the attempt's outcome */
    struct slingshot_attempt attempt;
};

/* Freed by whoever leaves last, as a worker stuck in DNS or MUNGE outlives the caller. */
struct exchange {
    pthread_mutex_t lock; /* guards references, started and each worker's finished */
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
    exchange->request.hedge_ms = hedge_ms < MAX_HEDGE_MS ? hedge_ms : MAX_HEDGE_MS;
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

static void *work(void *argument)
{
    struct worker *worker = argument;
    slingshot_run_attempt(&worker->attempt);
    pthread_mutex_lock(&worker->exchange->lock);
    worker->finished = true;
    pthread_cond_signal(&worker->exchange->progress);
    unlock_and_leave(worker->exchange);
    return NULL;
}

/* With signals blocked, the thread takes none of the program's and libmunge raises no SIGPIPE. */
static int start_thread(struct worker *worker)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, before;

    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, &attributes, work, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

static void start_next(struct exchange *exchange, size_t first)
{
    const struct slingshot_request *request = &exchange->request;
    size_t turn = exchange->started++;
    bool more = exchange->started < request->servers.count;
    struct worker *worker = &exchange->workers[turn];

    worker->exchange = exchange;
    worker->attempt.request = request;
    worker->attempt.server = turn == 0 ? first : turn <= first ? turn - 1 : turn;
    /* A release's acknowledgement matters only while there is somewhere else to send it. */
    worker->attempt.wants_reply =
        request->op == SLINGSHOT_OP_GRANT || (request->op == SLINGSHOT_OP_RELEASE && more);
    worker->attempt.waiting_for = "a thread to start";

    int error = start_thread(worker);
    if (error) {
        slingshot_fail_attempt(&worker->attempt, "cannot start a thread", error);
        worker->finished = true;
    } else {
        exchange->references++;
    }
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
        if (now >= deadline_ms || (!more && !find(exchange, is_running)))
            return find(exchange, succeeded);
        if (more && (now >= hedge_at_ms || exchange->workers[exchange->started - 1].finished)) {
            start_next(exchange, first);
            hedge_at_ms = now + request->hedge_ms;
        } else {
            await_progress(exchange, more && hedge_at_ms < deadline_ms ? hedge_at_ms : deadline_ms);
        }
    }
}

/* Returns any worker if all of them succeeded, else NULL. */
static const struct worker *tell_all(struct exchange *exchange)
{
    int64_t deadline_ms = exchange->request.limit.deadline_ms;
    while (exchange->started < exchange->request.servers.count)
        start_next(exchange, 0);
    while (find(exchange, is_running) && slingshot_now_ms() < deadline_ms)
        await_progress(exchange, deadline_ms);
    return find(exchange, fell_short) ? NULL : &exchange->workers[0];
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
    }
}

enum slingshot_status slingshot_exchange(const struct slingshot_request *request, size_t first,
                                         int timeout_ms, struct slingshot_grant *grant,
                                         char *error, size_t error_size)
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
        snprintf(error, error_size, "%s", heard->attempt.reply.reason);
    } else if (grant) {
        *grant = heard->attempt.reply.grant;
        grant->server = (uint32_t)heard->attempt.server;
    }
    eventfd_write(exchange->request.limit.cancel_fd, 1);
    unlock_and_leave(exchange);
    return status;
}
