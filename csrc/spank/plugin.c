/*
 * The SPANK plugin. srun asks the daemon for a grant, sends the verdict to the nodes with the
 * launch, and releases the step when it exits. slurmstepd only applies that verdict.
 *
 * Every hook returns success. Under sbatch an error from a node's hook drains the node, under
 * salloc one from srun's strands the step, and for an `optional` plugin it would be ignored.
 */
#include <slurm/slurm.h>
#include <slurm/slurmdb.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "carrier.h"
#include "message.h"
#include "settings.h"
#include "slingshot_client.h"
#include "transport.h"

SPANK_PLUGIN(slingshot, 1)

/* Set by srun when the job is on another cluster. Weak, so that the plugin loads without it. */
#pragma weak working_cluster_rec

/* Slurm derives these names from the plugin's and the option's. */
#define CARRIER_VARIABLE "_SLURM_SPANK_OPTION_slingshot_hwcoll_verdict"
#define INHERITED_MODE_VARIABLE "SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll"

/* A release gets this long even if the grant used up timeout_ms. */
#define MIN_RELEASE_MS 100

/* `slingshot-admin doctor` looks for this in the file. build-plugin defines the release. */
static const char built_for[] = "slingshot-built-for-slurm=" SLINGSHOT_SLURM_RELEASE;

enum mode { MODE_UNSET, MODE_AUTO, MODE_OFF, MODE_REQUIRE };

static struct {
    struct settings settings;
    enum mode mode;
    unsigned components; /* of the step, counted as their options are parsed */
    struct slingshot_step step;
    struct slingshot_grant grant;
    char cluster[512];
    pid_t holder; /* the process that must release the grant, or 0 */
    int unspent_ms;
} srun;

static struct {
    bool told;
    enum verdict verdict;
    struct slingshot_grant grant;
} node;

static int on_mode(int value, const char *argument, int remote)
{
    static const char *const names[] = {
        [MODE_AUTO] = "auto", [MODE_OFF] = "off", [MODE_REQUIRE] = "require"};
    (void)value;
    if (remote)
        return 0;

    /* Slurm replays the allocation's choice for each component, over srun's own earlier one. */
    const char *inherited = getenv(INHERITED_MODE_VARIABLE);
    if (srun.components > 0 && argument && inherited && strcmp(argument, inherited) == 0)
        return 0;
    for (enum mode mode = MODE_AUTO; argument && mode <= MODE_REQUIRE; mode++) {
        if (strcmp(argument, names[mode]) == 0) {
            srun.mode = mode;
            return 0;
        }
    }
    slurm_error("slingshot: --hwcoll takes auto, off or require");
    return -1;
}

/* srun's verdict comes first. A second one is from the job's environment, hence from the user. */
static int on_carrier(int value, const char *argument, int remote)
{
    (void)value;
    if (remote && !node.told) {
        node.told = true;
        node.verdict = carrier_parse(argument, &node.grant);
    }
    return 0; /* on an error, Slurm would log the argument, token and all */
}

static struct spank_option mode_option = {
    .name = "hwcoll",
    .arginfo = "auto|off|require",
    .usage = "Use Slingshot hardware collectives if available (auto), never (off), "
             "or fail the step without them (require).",
    .has_arg = 1,
    .cb = on_mode,
};

/* Registered on the nodes only, so it is not in --help and not accepted on a command line. */
static struct spank_option carrier_option = {
    .name = "hwcoll-verdict",
    .arginfo = "TEXT",
    .usage = "Internal.",
    .has_arg = 1,
    .cb = on_carrier,
};

/* Not the batch script, the extern step or salloc's interactive shell. */
static bool get_ordinary_step(spank_t spank, uint32_t *step_id)
{
    return spank_get_item(spank, S_JOB_STEPID, step_id) == ESPANK_SUCCESS &&
           *step_id < SLURM_MAX_NORMAL_STEP_ID;
}

/*
 * srun sets SLURM_CLUSTER_NAME for a job that it allocates, and inherits it inside one. With
 * --jobid from outside there is none. Before 26.05, -M leaves the local cluster's name in it.
 */
static const char *cluster_name(void)
{
    if (&working_cluster_rec && working_cluster_rec && working_cluster_rec->name)
        return working_cluster_rec->name;
    const char *name = getenv("SLURM_CLUSTER_NAME");
    return name ? name : "";
}

/* In a heterogeneous step SPANK's items describe any one component; the environment, the whole. */
static void describe_step(spank_t spank, struct slingshot_step *step)
{
    if (!slingshot_number(getenv("SLURM_JOB_ID"), &step->job))
        spank_get_item(spank, S_JOB_ID, &step->job);
    if (srun.components < 2 || !slingshot_number(getenv("SLURM_JOB_NUM_NODES"), &step->nodes))
        spank_get_item(spank, S_JOB_NNODES, &step->nodes);
    slingshot_number(getenv("SLURM_RESTART_COUNT"), &step->restart);
    step->require = srun.mode == MODE_REQUIRE;
}

static enum slingshot_status request_grant(char *reason, size_t size)
{
    struct slingshot_client *client = &srun.settings.client;
    if (srun.settings.problem[0]) {
        snprintf(reason, size, "plugstack.conf: %s", srun.settings.problem);
        return SLINGSHOT_INVALID;
    }
    snprintf(srun.cluster, sizeof srun.cluster, "%s", cluster_name());
    client->cluster = srun.cluster;
    if (!client->timeout_ms)
        client->timeout_ms = SLINGSHOT_DEFAULT_TIMEOUT_MS;

    int64_t start_ms = slingshot_now_ms();
    enum slingshot_status status = slingshot_grant(client, &srun.step, &srun.grant, reason, size);
    srun.unspent_ms = client->timeout_ms - (int)(slingshot_now_ms() - start_ms);
    return status;
}

static enum verdict decide(spank_t spank)
{
    char reason[SLINGSHOT_ERROR_SIZE];
    bool off = srun.mode == MODE_UNSET ? srun.settings.off_by_default : srun.mode == MODE_OFF;
    if (off || !get_ordinary_step(spank, &srun.step.id))
        return VERDICT_WITHOUT;
    describe_step(spank, &srun.step);
    if (srun.step.nodes < srun.settings.min_nodes)
        return VERDICT_WITHOUT;

    enum slingshot_status status = request_grant(reason, sizeof reason);
    if (status == SLINGSHOT_OK) {
        srun.holder = getpid();
        slurm_verbose("slingshot: hardware collectives granted as %s", srun.grant.name);
        return VERDICT_GRANTED;
    }
    if (status == SLINGSHOT_SKIPPED)
        return VERDICT_WITHOUT;
    if (srun.step.require) {
        slurm_error("slingshot: hardware collectives are required but not available: %s", reason);
        return VERDICT_FAIL;
    }
    slurm_info("slingshot: running without hardware collectives: %s", reason);
    return VERDICT_WITHOUT;
}

/*
 * A variable set now would reach only one component of a heterogeneous step. But an option that
 * spank_option_getopt has once found in the environment is sent to them all with the launch,
 * and stays out of the tasks' environment.
 */
static void send_verdict(spank_t spank, enum verdict verdict)
{
    static const char prefix[] = CARRIER_VARIABLE "=";
    char entry[sizeof prefix + CARRIER_SIZE], *copy;
    strcpy(entry, prefix);
    carrier_format(verdict, &srun.grant, entry + strlen(prefix));

    /* Unlike setenv, putenv keeps no copy that we could not wipe. */
    bool sent = putenv(entry) == 0 &&
                spank_option_getopt(spank, &carrier_option, &copy) == ESPANK_SUCCESS;
    unsetenv(CARRIER_VARIABLE);
    explicit_bzero(entry, sizeof entry);
    if (!sent && verdict != VERDICT_WITHOUT)
        slurm_error("slingshot: running without hardware collectives: cannot tell the nodes");
}

static int remove_own_variable(void *context, const char *name, const char *value)
{
    (void)context, (void)value;
    return unsetenv(name);
}

static int set_task_variable(void *spank, const char *name, const char *value)
{
    return (int)(value ? spank_setenv(spank, name, value, 1) : spank_unsetenv(spank, name));
}

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    spank_context_t context = spank_context();
    slurm_debug2("%s", built_for);
    settings_parse(argc, argv, &srun.settings);

    if (context == S_CTX_SLURMD && srun.settings.problem[0])
        slurm_error("slingshot: plugstack.conf: %s", srun.settings.problem);
    if (context == S_CTX_LOCAL || context == S_CTX_ALLOCATOR || context == S_CTX_REMOTE)
        spank_option_register(spank, &mode_option);
    if (context == S_CTX_REMOTE)
        spank_option_register(spank, &carrier_option);
    /* Keep an enclosing step's token out of salloc's shell and of the job that sbatch stores. */
    if (context == S_CTX_ALLOCATOR)
        slingshot_environment(NULL, 0, remove_own_variable, NULL);
    return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
    (void)spank, (void)argc, (void)argv;
    srun.components++;
    return ESPANK_SUCCESS;
}

int slurm_spank_local_user_init(spank_t spank, int argc, char **argv)
{
    (void)argc, (void)argv;
    /* Sent for every step, so that a carrier made by the user is never the first. */
    send_verdict(spank, decide(spank));
    explicit_bzero(srun.grant.token, sizeof srun.grant.token);
    return ESPANK_SUCCESS;
}

/* Runs in each task, and in the batch script, just before exec. */
int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    (void)argc, (void)argv;
    /* The step id is read here because srun may recreate its step after the grant. */
    uint32_t step_id = 0;
    enum verdict verdict = get_ordinary_step(spank, &step_id) ? node.verdict : VERDICT_WITHOUT;

    /* The one way to fail a step that cleans up on every release. srun has given the reason. */
    if (verdict == VERDICT_FAIL)
        _exit(1);
    if (verdict != VERDICT_GRANTED ||
        slingshot_environment(&node.grant, step_id, set_task_variable, spank) != 0)
        slingshot_environment(NULL, step_id, set_task_variable, spank);
    return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int argc, char **argv)
{
    (void)spank, (void)argc, (void)argv;
    slingshot_wipe(&node.grant);
    /* This runs from atexit, so a child of srun can get here too. */
    if (srun.holder != getpid())
        return ESPANK_SUCCESS;
    srun.holder = 0;

    char reason[SLINGSHOT_ERROR_SIZE];
    struct slingshot_client client = srun.settings.client;
    client.timeout_ms = srun.unspent_ms > MIN_RELEASE_MS ? srun.unspent_ms : MIN_RELEASE_MS;
    if (slingshot_release(&client, &srun.grant, srun.step.id, reason, sizeof reason) !=
        SLINGSHOT_OK)
        slurm_verbose("slingshot: the step's release is left to the daemon's sweep: %s", reason);
    return ESPANK_SUCCESS;
}
