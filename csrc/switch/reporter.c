#include "reporter.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "plugin_requests.h"
#include "plugstack.h"
#include "thread.h"

#define QUEUE_SIZE 4096
#define TIMEOUT_MS 1000
/* Endings that come during this pause share a message. */
#define PAUSE_MICROSECONDS 20000
#define LONGEST_ENTRY sizeof ",4294967295.4294967295@9223372036854775807"

struct batch {
    char plugstack[PATH_MAX];
    char cluster[256];
    size_t count, dropped;
    struct ending endings[QUEUE_SIZE]; /* last, so that only those in use are copied */
};

/* The mutex guards the three variables after `changed`, and is never held during I/O. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct batch queue;
static bool has_thread, stopping;

static void after_fork(void)
{
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&changed, NULL);
    has_thread = false;
    queue.count = queue.dropped = 0; /* the parent sends them */
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}

/* Logs a problem when it is new, and not again for each step. An empty one means that all is well.
 */
static void log_change(const char *problem)
{
    static char last[SLINGSHOT_ERROR_SIZE];
    if (strcmp(problem, last) == 0)
        return;
    snprintf(last, sizeof last, "%s", problem);
    if (problem[0])
        slurm_error("slingshot: cannot report ended steps and jobs, so their addresses wait for "
                    "the daemon's sweep: %s",
                    problem);
    else
        slurm_info("slingshot: reporting ended steps and jobs again");
}

/* Fills `list` from `*next` on, and returns whether it holds anything. */
static bool list_some(const struct batch *batch, size_t *next, uint32_t min_nodes,
                      char list[SLINGSHOT_ENDED_SIZE])
{
    size_t used = 0;
    while (*next < batch->count && used + LONGEST_ENTRY <= SLINGSHOT_ENDED_SIZE) {
        const struct ending *one = &batch->endings[(*next)++];
        const char *comma = used ? "," : "";
        if (one->step == WHOLE_JOB)
            used += (size_t)snprintf(list + used, LONGEST_ENTRY, "%s%" PRIu32, comma, one->job);
        else if (one->nodes >= min_nodes)
            used += (size_t)snprintf(list + used, LONGEST_ENTRY, "%s%" PRIu32 ".%" PRIu32 "@%jd",
                                     comma, one->job, one->step, (intmax_t)one->began);
    }
    return used > 0;
}

static void send_batch(const struct batch *batch)
{
    /* Read afresh, as srun does, so that a change of the line needs no restart. */
    struct plugstack_line line;
    plugstack_read(batch->plugstack, &line);
    if (line.settings.problem[0]) {
        log_change(line.settings.problem);
        return;
    }
    struct slingshot_client client = line.settings.client;
    client.cluster = batch->cluster;
    client.timeout_ms = TIMEOUT_MS;

    char list[SLINGSHOT_ENDED_SIZE], error[SLINGSHOT_ERROR_SIZE];
    for (size_t next = 0; list_some(batch, &next, line.settings.min_nodes, list);) {
        bool sent = slingshot_report_ended(&client, list, error, sizeof error) == SLINGSHOT_OK;
        log_change(sent ? "" : error);
    }
}

static void *report(__attribute__((unused)) void *nothing)
{
    static struct batch batch; /* too large for the stack, and there is only one such thread */
    pthread_mutex_lock(&mutex);
    while (!stopping) {
        if (!queue.count) {
            pthread_cond_wait(&changed, &mutex);
            continue;
        }
        memcpy(&batch, &queue, (size_t)((char *)&queue.endings[queue.count] - (char *)&queue));
        queue.count = queue.dropped = 0;
        pthread_mutex_unlock(&mutex);

        if (batch.dropped)
            slurm_error("slingshot: %zu ended steps and jobs did not fit in the queue, so their "
                        "addresses wait for the daemon's sweep",
                        batch.dropped);
        send_batch(&batch);
        usleep(PAUSE_MICROSECONDS);
        pthread_mutex_lock(&mutex);
    }
    has_thread = false;
    pthread_mutex_unlock(&mutex);
    return NULL;
}

void reporter_init(const char *plugstack, const char *cluster)
{
    pthread_mutex_lock(&mutex);
    snprintf(queue.plugstack, sizeof queue.plugstack, "%s", plugstack);
    snprintf(queue.cluster, sizeof queue.cluster, "%s", cluster ? cluster : "");
    stopping = false;
    pthread_mutex_unlock(&mutex);
}

void reporter_add(struct ending ending)
{
    pthread_mutex_lock(&mutex);
    if (queue.count < QUEUE_SIZE)
        queue.endings[queue.count++] = ending;
    else
        queue.dropped++;
    /* If this fails, the next ending tries again. */
    if (!has_thread)
        has_thread = slingshot_start_thread(report, NULL) == 0;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
}

void reporter_fini(void)
{
    pthread_mutex_lock(&mutex);
    stopping = true;
    queue.count = queue.dropped = 0;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
}
