/*
 * Uses the public header as a switch plugin would, and prints what happens.
 *
 *     client_driver grant|step|end|release-nothing|crowd [KEY=VALUE]...
 *
 * A timer's signal arrives every millisecond throughout, and SIGPIPE is left fatal.
 */
#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "slingshot_client.h"

#define CROWD 16

static char **arguments;
static struct slingshot_client client;
static struct slingshot_step step = {.job = 7, .id = 3, .nodes = 4, .restart = 1};

static const char *argument(const char *prefix, const char *otherwise)
{
    for (char **word = arguments; *word; word++)
        if (strncmp(*word, prefix, strlen(prefix)) == 0)
            return *word + strlen(prefix);
    return otherwise;
}

static void report(const char *op, enum slingshot_status status, const char *error)
{
    static const char *const names[] = {"ok", "skipped", "refused", "unavailable", "invalid"};
    printf("%s=%s\n", op, names[status]);
    if (status != SLINGSHOT_OK && error)
        printf("error=%s\n", error);
}

static int print_variable(void *stream, const char *name, const char *value)
{
    return fprintf(stream, "%s=%s\n", name, value ? value : "(unset)") < 0;
}

static void print_cause(void *count, const char *reason, uint32_t seconds_left)
{
    printf("cause%d=%u %s\n", ++*(int *)count, seconds_left, reason);
    fflush(stdout);
}

static bool is_told_to_stop(void *count)
{
    (void)count;
    return access(argument("stop_file=", ""), F_OK) == 0;
}

static void run_step(bool release, char *error, size_t size)
{
    static const struct slingshot_grant zero;
    struct slingshot_grant grant;
    memset(&grant, 'x', sizeof grant);

    int causes = 0;
    struct slingshot_wait wait = {(uint32_t)atoi(argument("wait=", "0")), print_cause,
                                  is_told_to_stop, &causes};
    enum slingshot_status status =
        wait.seconds ? slingshot_grant_waiting(&client, &step, 0, &wait, &grant, error, size)
                     : slingshot_grant(&client, &step, &grant, error, size);
    bool granted = status == SLINGSHOT_OK;
    report("grant", status, error);
    assert(slingshot_environment(granted ? &grant : NULL, step.id, print_variable, stdout) == 0);
    if (granted && release)
        report("release", slingshot_release(&client, &grant, step.id, error, size), error);
    if (granted)
        slingshot_wipe(&grant);
    assert(memcmp(&grant, &zero, sizeof grant) == 0);
}

static void *join_crowd(void *id)
{
    struct slingshot_step own = {.job = 7, .id = (uint32_t)(uintptr_t)id};
    struct slingshot_grant grant;
    assert(slingshot_grant(&client, &own, &grant, NULL, 0) == SLINGSHOT_OK);
    printf("token%u=%s\n", own.id, grant.token);
    return NULL;
}

static size_t count_entries(const char *path)
{
    size_t count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* It ends only once the library has given back every thread and descriptor. */
static void run_crowd(void)
{
    size_t fds = count_entries("/proc/self/fd"), tasks = count_entries("/proc/self/task");
    pthread_t threads[CROWD];
    for (uintptr_t i = 0; i < CROWD; i++)
        assert(pthread_create(&threads[i], NULL, join_crowd, (void *)i) == 0);
    for (size_t i = 0; i < CROWD; i++)
        pthread_join(threads[i], NULL);
    while (count_entries("/proc/self/fd") > fds || count_entries("/proc/self/task") > tasks)
        usleep(1000);
}

static void on_alarm(int number)
{
    (void)number;
}

static void set_timer(suseconds_t period)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, period}, {0, period}}, NULL);
}

int main(int argc, char **argv)
{
    assert(argc >= 2);
    arguments = argv + 2;
    client = (struct slingshot_client){
        .servers = argument("servers=", NULL),
        .munge_socket = argument("munge_socket=", NULL),
        .daemon_user = argument("daemon_user=", NULL),
        .cluster = argument("cluster=", NULL),
        .timeout_ms = atoi(argument("timeout_ms=", "0")),
    };
    step.require = argument("require=", NULL) != NULL;
    size_t size = (size_t)atoi(argument("error_size=", "1024"));
    char *error = size ? malloc(size) : NULL;

    signal(SIGPIPE, SIG_DFL);
    set_timer(1000);
    if (strcmp(argv[1], "end") == 0)
        report("end", slingshot_end_job(&client, step.job, step.nodes, error, size), error);
    else if (strcmp(argv[1], "release-nothing") == 0)
        report("release", slingshot_release(&client, &(struct slingshot_grant){0}, 0, error, size),
               error);
    else if (strcmp(argv[1], "crowd") == 0)
        run_crowd();
    else
        run_step(strcmp(argv[1], "step") == 0, error, size);
    set_timer(0);
    free(error);
    return 0;
}
