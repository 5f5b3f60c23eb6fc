/*
 * A clock for the C client that does not depend on the machine's speed. It stands still while any
 * thread is at work or is owed an answer. Once all wait in vain, it leaps to the caller's wake-up.
 *
 * Link or preload it. It does nothing unless $HELD_CLOCK names a folder, where held_clock.py says
 * which peers will not answer. With $HELD_CLOCK_IN, only the library of that name has this clock.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEVER INT64_MAX
/* Far less than NEVER_MS: a test must not pass by waiting that out. */
#define MAX_PASSED_MS 60000
#define IS_HELD() is_held(__builtin_return_address(0))
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

struct wait {
    struct pollfd *fds; /* the socket is the last */
    nfds_t count;
    int64_t until_ms;
    LIST_ENTRY(wait) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `waits` */
static LIST_HEAD(, wait) waits;
static _Atomic int threads;
static _Atomic int64_t passed_ms;
static _Thread_local bool is_started_thread;
static const struct timespec moment = {.tv_nsec = 500000};

static void after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&waits);
    threads = is_started_thread;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}

static bool is_held(const void *caller)
{
    Dl_info found;
    const char *library = getenv("HELD_CLOCK_IN");
    return getenv("HELD_CLOCK") &&
           (!library || (dladdr(caller, &found) && strstr(found.dli_fname, library)));
}

/* Returns -1 if the folder has no such file. */
static int64_t size_of(const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", getenv("HELD_CLOCK"), name);
    int error = errno, failed = stat(path, &status);
    errno = error;
    return failed ? -1 : status.st_size;
}

static int64_t now_ms(void)
{
    return 1000000 + passed_ms + size_of("skipped");
}

static int64_t ms_of(const struct timespec *time)
{
    return time->tv_sec * 1000 + time->tv_nsec / 1000000;
}

static void pass(int64_t ms)
{
    if (ms > 0 && (passed_ms += ms) > MAX_PASSED_MS) {
        fputs("the client waits for a deadline that was not meant to pass\n", stderr);
        _exit(1);
    }
}

static bool has_silent_peer(struct pollfd socket)
{
    char name[8] = "unix";
    struct sockaddr_in6 own = {0}; /* IPv4 has its port in the same place */
    getsockname(socket.fd, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    if (own.sin6_family == AF_UNIX)
        return size_of(name) >= 0;
    snprintf(name, sizeof name, "%u", ntohs(own.sin6_port));
    /* On the loopback, a connection that is not made at once has met a full backlog. */
    return socket.events & POLLOUT || size_of(name) >= 0;
}

static bool is_in_vain(const struct wait *wait)
{
    if (!wait->count)
        return true;
    struct pollfd fds[wait->count];
    for (nfds_t i = 0; i < wait->count; i++)
        fds[i] = (struct pollfd){.fd = wait->fds[i].fd, .events = wait->fds[i].events};
    /* In this order, so that whatever a peer sent before it fell silent is read first. */
    return wait->until_ms > now_ms() && has_silent_peer(fds[wait->count - 1]) &&
           ppoll(fds, wait->count, &(struct timespec){0}, NULL) == 0;
}

static bool all_wait_in_vain(void)
{
    int busy = threads;
    struct wait *wait;
    pthread_mutex_lock(&lock);
    for (wait = LIST_FIRST(&waits); wait; wait = LIST_NEXT(wait, link))
        busy -= is_in_vain(wait);
    pthread_mutex_unlock(&lock);
    return busy == 0;
}

static int await(struct wait *wait)
{
    int ready;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&waits, wait, link);
    pthread_mutex_unlock(&lock);
    while (!(ready = ppoll(wait->fds, wait->count, &moment, NULL)) && now_ms() < wait->until_ms)
        continue;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(wait, link);
    pthread_mutex_unlock(&lock);
    return ready;
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC || !IS_HELD())
        return (int)syscall(SYS_clock_gettime, clock, time);
    int64_t ms = now_ms();
    *time = (struct timespec){.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000};
    return 0;
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                           const struct timespec *until)
{
    if (!IS_HELD())
        return REAL(pthread_cond_timedwait)(condition, mutex, until);
    bool passes = all_wait_in_vain();
    if (passes)
        pass(ms_of(until) - now_ms());
    /* The caller must expect to be woken for nothing, so no signal is missed. */
    pthread_mutex_unlock(mutex);
    ppoll(NULL, 0, &moment, NULL);
    pthread_mutex_lock(mutex);
    return passes ? ETIMEDOUT : 0;
}

int poll(struct pollfd *fds, nfds_t count, int ms)
{
    struct timespec limit = {.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000};
    if (!is_started_thread || !IS_HELD())
        return ppoll(fds, count, ms < 0 ? NULL : &limit, NULL);
    return await(&(struct wait){fds, count, .until_ms = ms < 0 ? NEVER : now_ms() + ms});
}

/* A lookup that hangs. */
int pause(void)
{
    return is_started_thread ? await(&(struct wait){.until_ms = NEVER}) : REAL(pause)();
}

int nanosleep(const struct timespec *time, struct timespec *left)
{
    if (is_started_thread || !IS_HELD())
        return (int)syscall(SYS_nanosleep, time, left);
    pass(ms_of(time));
    return 0;
}

/* A sleep of a second or more is a time limit, and a shorter one only paces a loop. */
int usleep(useconds_t microseconds)
{
    if (microseconds < 1000000 || !IS_HELD())
        return REAL(usleep)(microseconds);
    return await(&(struct wait){.until_ms = now_ms() + microseconds / 1000});
}

struct start {
    void *(*work)(void *);
    void *argument;
};

static void *run_counted(void *start)
{
    struct start own = *(struct start *)start;
    free(start);
    is_started_thread = true;
    void *result = own.work(own.argument);
    threads--;
    return result;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *),
                   void *argument)
{
    if (!IS_HELD())
        return REAL(pthread_create)(thread, attributes, work, argument);
    struct start *start = malloc(sizeof *start);
    *start = (struct start){work, argument};
    threads++;
    return REAL(pthread_create)(thread, attributes, run_counted, start);
}
