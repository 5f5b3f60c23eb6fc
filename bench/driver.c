/* The load on both the floor and the daemon. All modes but `library` and `wait` use only
 * libmunge and sockets.
 *
 * driver MODE PORT MUNGE_SOCKET CLUSTER FIRST_STEP COUNT PAUSE_US JOB...
 *
 *   grant    one thread for each job asks for COUNT grants, a new connection each
 *   pair     the same, with a release after each grant that, like the plugin's, gets no reply
 *   library  like grant, but through the C client that the plugin uses
 *   burst    the first job asks again and again while the COUNT jobs after it all ask at once
 *   wait     the COUNT jobs from JOB on each wait for a grant through the C client, PAUSE_US apart
 *
 * It prints "KEY VALUE" lines, and exits 1 if a request outside the burst is not granted.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <munge.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "slingshot_client.h"

#define TEXT_SIZE 4096
#define WAIT_SECONDS 300

struct request {
    char nonce[33];
    char frame[TEXT_SIZE]; /* the request's, then the reply's credential */
    size_t size;
    int socket;
};

static const char *mode, *munge_socket, *cluster;
static unsigned port, first_step, count, pause_us;
static atomic_uint nonces, reply_bytes;
static atomic_bool bursting;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static munge_ctx_t new_context(void)
{
    munge_ctx_t context = munge_ctx_create();
    if (!context || munge_ctx_set(context, MUNGE_OPT_SOCKET, munge_socket))
        errx(1, "cannot make a MUNGE context");
    return context;
}

static void encode(struct request *request, const char *lines)
{
    char payload[TEXT_SIZE], *credential;
    snprintf(request->nonce, sizeof request->nonce, "%032x", ++nonces);
    int length = snprintf(payload, sizeof payload, "v=1\ncluster=%s\n%snonce=%s\n", cluster, lines,
                          request->nonce);
    munge_ctx_t context = new_context();
    if (munge_encode(&credential, context, payload, length))
        errx(1, "MUNGE: %s", munge_ctx_strerror(context));
    munge_ctx_destroy(context);
    uint32_t size = strlen(credential), header = htonl(size);
    memcpy(request->frame, &header, sizeof header);
    memcpy(request->frame + sizeof header, credential, size);
    request->size = sizeof header + size;
    free(credential);
}

static void encode_grant(struct request *request, unsigned job, unsigned step)
{
    char lines[256];
    snprintf(lines, sizeof lines,
             "op=grant\njob=%u\nstep=%u\nnodes=2\nrestart=0\nmode=auto\nwait_ms=%d\n", job, step,
             SLINGSHOT_DEFAULT_TIMEOUT_MS);
    encode(request, lines);
}

static void send_request(struct request *request)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    request->socket = socket(AF_INET, SOCK_STREAM, 0);
    if (request->socket < 0 || connect(request->socket, (void *)&address, sizeof address) ||
        send(request->socket, request->frame, request->size, MSG_NOSIGNAL) < (ssize_t)request->size)
        err(1, "cannot send to port %u", port);
}

static void receive_reply(struct request *request)
{
    uint32_t size;
    if (recv(request->socket, &size, sizeof size, MSG_WAITALL) != sizeof size ||
        (size = ntohl(size)) >= sizeof request->frame ||
        recv(request->socket, request->frame, size, MSG_WAITALL) != (ssize_t)size)
        errx(1, "no whole reply from port %u", port);
    request->frame[size] = '\0';
    close(request->socket);
}

/* If not, request->frame holds the reply's text, on one line. */
static bool is_granted(struct request *request)
{
    void *payload;
    int length;
    munge_ctx_t context = new_context();
    if (request->frame[0] == '!')
        errx(1, "turned away: %s", request->frame + 1);
    if (munge_decode(request->frame, context, &payload, &length, NULL, NULL))
        errx(1, "MUNGE: %s", munge_ctx_strerror(context));
    munge_ctx_destroy(context);
    bool granted = strstr(payload, request->nonce) && strstr(payload, "\nstatus=granted\n");
    if (granted) {
        reply_bytes = length;
    } else {
        snprintf(request->frame, sizeof request->frame, "%s", (char *)payload);
        for (char *end = request->frame; (end = strchr(end, '\n'));)
            *end = ' ';
    }
    free(payload);
    return granted;
}

static void grant(unsigned job, unsigned step)
{
    struct request request;
    encode_grant(&request, job, step);
    send_request(&request);
    receive_reply(&request);
    if (!is_granted(&request))
        errx(1, "step %u.%u was not granted: %s", job, step, request.frame);
}

static void grant_and_release(unsigned job, unsigned step)
{
    struct request request;
    char lines[256];
    grant(job, step);
    snprintf(lines, sizeof lines, "op=release\nname=%s-%u\nstep=%u\nack=0\n", cluster, job, step);
    encode(&request, lines);
    send_request(&request);
    close(request.socket);
}

static void grant_within(unsigned job, unsigned id, unsigned seconds)
{
    char server[32], user[16], error[SLINGSHOT_ERROR_SIZE];
    snprintf(server, sizeof server, "127.0.0.1:%u", port);
    snprintf(user, sizeof user, "%u", geteuid());
    struct slingshot_client client = {
        .servers = server, .munge_socket = munge_socket, .daemon_user = user, .cluster = cluster};
    struct slingshot_step step = {.job = job, .id = id, .nodes = 2, .require = seconds};
    struct slingshot_wait wait = {.seconds = seconds};
    struct slingshot_grant granted;
    if (slingshot_grant_waiting(&client, &step, 0, &wait, &granted, error, sizeof error) !=
        SLINGSHOT_OK)
        errx(1, "step %u.%u was not granted: %s", job, id, error);
}

static void grant_through_library(unsigned job, unsigned id)
{
    grant_within(job, id, 0);
}

static void *run_waiter(void *job)
{
    double start = now_ms();
    grant_within((uintptr_t)job, first_step, WAIT_SECONDS);
    printf("served %f %f\n", start, now_ms());
    return NULL;
}

static void run_waiters(uintptr_t first_job)
{
    pthread_t threads[count];
    for (unsigned i = 0; i < count; i++) {
        if (pthread_create(&threads[i], NULL, run_waiter, (void *)(first_job + i)))
            errx(1, "cannot start a thread");
        usleep(pause_us);
    }
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void *run_client(void *job_text)
{
    unsigned job = atoi(job_text);
    bool probing = !strcmp(mode, "burst");
    void (*ask)(unsigned, unsigned) = !strcmp(mode, "pair")      ? grant_and_release
                                      : !strcmp(mode, "library") ? grant_through_library
                                                                 : grant;
    for (unsigned done = 0; probing ? bursting || !done : done < count; done++) {
        if (pause_us)
            usleep(pause_us);
        double start = now_ms();
        ask(job, first_step + done);
        printf("round_trip_ms %f\n", now_ms() - start);
    }
    return NULL;
}

static void run_clients(char **jobs, int clients)
{
    pthread_t threads[clients];
    double start = now_ms();
    for (int i = 0; i < clients; i++)
        if (pthread_create(&threads[i], NULL, run_client, jobs[i]))
            errx(1, "cannot start a thread");
    for (int i = 0; i < clients; i++)
        pthread_join(threads[i], NULL);
    printf("elapsed_ms %f\n", now_ms() - start);
}

/* Real jobs use their own nodes' munged, so their encoding and decoding stay outside the burst. */
static void run_burst(char *leased_job)
{
    struct request *requests = calloc(count, sizeof *requests);
    if (!requests)
        err(1, "calloc");
    for (unsigned i = 0; i < count; i++)
        encode_grant(&requests[i], atoi(leased_job) + 1 + i, 0);

    pthread_t prober;
    bursting = true;
    if (pthread_create(&prober, NULL, run_client, leased_job))
        errx(1, "cannot start a thread");
    double start = now_ms();
    for (unsigned i = 0; i < count; i++)
        send_request(&requests[i]);
    for (unsigned i = 0; i < count; i++)
        receive_reply(&requests[i]);
    printf("elapsed_ms %f\n", now_ms() - start);
    bursting = false;
    pthread_join(prober, NULL);

    for (unsigned i = 0; i < count; i++)
        if (!is_granted(&requests[i]))
            printf("refusal %s\n", requests[i].frame);
    free(requests);
}

int main(int argc, char **argv)
{
    if (argc < 9)
        errx(2, "usage: MODE PORT MUNGE_SOCKET CLUSTER FIRST_STEP COUNT PAUSE_US JOB...");
    mode = argv[1];
    port = atoi(argv[2]);
    munge_socket = argv[3];
    cluster = argv[4];
    first_step = atoi(argv[5]);
    count = atoi(argv[6]);
    pause_us = atoi(argv[7]);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    if (!strcmp(mode, "burst"))
        run_burst(argv[8]);
    else if (!strcmp(mode, "wait"))
        run_waiters(atoi(argv[8]));
    else
        run_clients(argv + 8, argc - 8);
    printf("reply_bytes %u\ncpu_ms %f\n", reply_bytes, clock() * 1e3 / CLOCKS_PER_SEC);
    return 0;
}
