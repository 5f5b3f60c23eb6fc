/*
 * slingshot-notify: tells the daemons, from EpilogSlurmctld, that a job is ending.
 * It is only a hint, as the sweep would find the job later, so a hint always exits 0.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "locate.h"
#include "message.h"
#include "plugstack.h"
#include "thread.h"

/* Shorter than srun's: the job holds its nodes until the epilog ends. */
#define DEFAULT_TIMEOUT_MS 1000
#define GRACE_MS 200

static const char usage[] =
    "usage: slingshot-notify\n"
    "       slingshot-notify server=HOST:PORT[,HOST:PORT] [timeout_ms=1000]\n"
    "                        [auth=munge|slurm] [munge_socket=PATH]\n"
    "       slingshot-notify --check ARGUMENT...\n"
    "\n"
    "Tell the daemons that the job in SLURM_JOB_ID is ending. Run it from EpilogSlurmctld.\n"
    "With no arguments it takes those of the plugin's line in plugstack.conf, and waits a\n"
    "second at most. It finds that file through $SLURM_CONF, or else " SLINGSHOT_SLURM_CONF ".\n"
    "The plugin's other arguments are accepted and ignored. The exit status is always 0.\n"
    "With --check it sends nothing, and exits 78 if the plugin would reject the arguments.\n"
    "\n"
    "example, in slurm.conf:\n"
    "  EpilogSlurmctld=/usr/lib/slurm-slingshot/slingshot-notify\n";

static void warn(const char *problem)
{
    fprintf(stderr, "slingshot-notify: %s\n", problem);
}

static void notify(struct slingshot_client client)
{
    char error[SLINGSHOT_ERROR_SIZE];
    uint32_t job = 0, nodes = 0;

    /* For a heterogeneous job, send 0 nodes (unknown): Slurm gives only this component's count. */
    if (!slingshot_number(getenv("SLURM_HET_JOB_ID"), &job) || job == 0) {
        slingshot_number(getenv("SLURM_JOB_ID"), &job);
        slingshot_number(getenv("SLURM_JOB_NUM_NODES"), &nodes);
    }
    if (job == 0) {
        warn("SLURM_JOB_ID holds no job id; run this from EpilogSlurmctld");
        return;
    }
    client.cluster = getenv("SLURM_CLUSTER_NAME");
    if (!client.timeout_ms)
        client.timeout_ms = DEFAULT_TIMEOUT_MS;
    if (slingshot_end_job(&client, job, nodes, error, sizeof error) != SLINGSHOT_OK)
        warn(error);
}

/* A thread, as a signal's handler would not run while a read hangs on a network file system. */
static void *give_up(__attribute__((unused)) void *nothing)
{
    usleep((DEFAULT_TIMEOUT_MS + GRACE_MS) * 1000);
    warn("gave up, as reading Slurm's files and sending the hint took over a second");
    _exit(0);
}

static struct settings settings_of_the_plugin(void)
{
    static struct plugstack_line line;
    char path[PATH_MAX];
    slingshot_start_thread(give_up, NULL);
    locate_plugstack(path);
    plugstack_read(path, &line);
    line.settings.client.timeout_ms = DEFAULT_TIMEOUT_MS;
    return line.settings;
}

int main(int argc, char **argv)
{
    struct settings settings;
    signal(SIGPIPE, SIG_IGN); /* stderr may be a closed pipe */
    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
        fputs(usage, stdout);
        return 0;
    }
    int only_check = argc > 1 && strcmp(argv[1], "--check") == 0;
    if (argc == 1)
        settings = settings_of_the_plugin();
    else
        settings_parse(argc - 1 - only_check, argv + 1 + only_check, &settings);
    if (settings.problem[0])
        warn(settings.problem);
    if (only_check)
        return settings.problem[0] ? EX_CONFIG : 0;
    if (settings.client.servers)
        notify(settings.client);
    return 0;
}
