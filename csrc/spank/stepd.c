/*
 * slurmstepd's side of the plugin: it applies srun's verdict to each task.
 * Its input can be forged, and all but stepd_start_task can act as root. As root it opens no file,
 * and no connection except for the hint that an asynchronous step is ending, which goes to
 * plugstack.conf's servers.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "header.h"
#include "inherited.h"
#include "message.h"
#include "plugin.h"
#include "plugin_requests.h"
#include "settings.h"

/* The step cannot end while the hint is being sent, and a lost one only leaves it to the sweep. */
#define MAX_HINT_MS 500

static struct {
    bool received;
    enum verdict verdict;
    struct slingshot_grant grant;
    uint32_t async_nodes;
    char step[CARRIER_STEP_SIZE];
} node;

/* Slurm passes srun's verdict first. Any later one is from the job's environment, so is forged. */
static int on_carrier(int value, const char *argument, int remote)
{
    if (remote && !node.received) {
        node.received = true;
        node.verdict = carrier_parse(argument, &node.grant);
        node.async_nodes = carrier_async_nodes(argument);
        carrier_step(argument, node.step);
    }
    return 0; /* on an error, Slurm would log the argument, which holds the token */
}

/* Registered on the nodes only, so it is not in --help and not accepted on a command line. */
struct spank_option carrier_option = {
    .name = "hwcoll-verdict",
    .arginfo = "TEXT",
    .usage = "Internal.",
    .has_arg = 1,
    .cb = on_carrier,
};

void stepd_init(spank_t spank)
{
    spank_option_register(spank, &mode_option);
    spank_option_register(spank, &addrs_option);
    spank_option_register(spank, &wait_option);
    spank_option_register(spank, &carrier_option);
}

static int set_task_variable(void *spank, const char *name, const char *value)
{
    return (int)(value ? spank_setenv(spank, name, value, 1) : spank_unsetenv(spank, name));
}

/* The step id is read here because srun may recreate its step after the grant, or never know it. */
static enum verdict verdict_for_step(spank_t spank, uint32_t *step_id)
{
    uint32_t nodes = 0;
    spank_get_item(spank, S_JOB_NNODES, &nodes);
    return get_ordinary_step(spank, step_id) && nodes >= node.async_nodes ? node.verdict
                                                                          : VERDICT_WITHOUT;
}

/* For `verify`. The tasks' other variables prove nothing about this node, as srun sets them too. */
static void describe_plugin(spank_t spank, int argc, char **argv)
{
    char text[8192];
    if (spank_getenv(spank, "SLINGSHOT_SHOW_PLUGIN", text, sizeof text) != ESPANK_SUCCESS)
        return;
    size_t length = (size_t)snprintf(text, sizeof text, "%s", SLINGSHOT_VERSION);
    for (int i = 0; i < argc && length < sizeof text; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, " %s", argv[i]);
    spank_setenv(spank, "SLINGSHOT_PLUGIN", text, 1);
}

/* What sbatch has set stays, so its command line wins. srun will reject a bad value. */
static void obey_header(spank_t spank)
{
    int count = 0;
    char **words, name[128];
    if (spank_get_item(spank, S_JOB_ARGV, &count, &words) != ESPANK_SUCCESS || count < 1)
        return;
    FILE *script = fopen(words[0], "re");
    if (!script) {
        slurm_error("slingshot: cannot read the script for its --hwcoll options: %m");
        return;
    }
    struct header header;
    header_read(script, &header);
    fclose(script);
    for (int i = 0; i < HEADER_OPTIONS; i++) {
        snprintf(name, sizeof name, INHERITED_PREFIX "%s", header_names[i]);
        if (header.values[i][0])
            spank_setenv(spank, name, header.values[i], 0);
    }
}

/* Every release of the plugin sends a verdict, so a step without one is from an srun without it. */
static bool misses_requirement(spank_t spank, int argc, char **argv)
{
    char text[16];
    uint32_t step_id, nodes = 0;
    if (node.received || !get_ordinary_step(spank, &step_id) ||
        spank_getenv(spank, INHERITED_PREFIX "hwcoll", text, sizeof text) != ESPANK_SUCCESS ||
        strcmp(text, "require") != 0)
        return false;
    /* Unlike SPANK's item, the variable counts all components of a heterogeneous step. */
    if (spank_getenv(spank, "SLURM_STEP_NUM_NODES", text, sizeof text) != ESPANK_SUCCESS ||
        !slingshot_number(text, &nodes))
        spank_get_item(spank, S_JOB_NNODES, &nodes);
    struct settings settings;
    settings_parse(argc, argv, &settings);
    return nodes >= settings.min_nodes;
}

/* Each node says why, as it cannot know which of the others have the plugin. */
static void fail_task(spank_t spank, const char *reason)
{
    int task = 0;
    spank_get_item(spank, S_TASK_ID, &task);
    if (task == 0)
        slurm_error("slingshot: hardware collectives are required but not available: %s", reason);
    _exit(1);
}

/* Removes what the step has inherited. Slurm's own plugin sets its variables after this hook. */
void stepd_start_step(spank_t spank)
{
    slingshot_environment(NULL, 0, set_task_variable, spank);
}

static bool is_served_by_stock(spank_t spank)
{
    char text[2];
    return spank_getenv(spank, "FI_CXI_COLL_MCAST_TOKEN", text, sizeof text) != ESPANK_ENV_NOEXIST;
}

/* Runs in each task, and in the batch script, just before exec and with only the user's rights. */
void stepd_start_task(spank_t spank, int argc, char **argv)
{
    describe_plugin(spank, argc, argv);
    uint32_t step_id = 0;
    enum verdict verdict = verdict_for_step(spank, &step_id);
    if (step_id == SLURM_BATCH_SCRIPT)
        obey_header(spank);

    /* Only exiting fails the step and cleans it up on every Slurm release. srun has said why. */
    if (verdict == VERDICT_FAIL)
        _exit(1);
    if (is_served_by_stock(spank))
        return;
    if (verdict == VERDICT_STOCK)
        fail_task(spank, "Slurm's own plugin is in charge of this job, and gave this step none; "
                         "ask your administrator, or use --hwcoll=auto");
    if (misses_requirement(spank, argc, argv))
        fail_task(spank, "the host that ran srun lacks the plugin; ask your administrator to "
                         "install it there");
    if (verdict != VERDICT_GRANTED)
        return;
    if (slingshot_environment(&node.grant, step_id, set_task_variable, spank) != 0)
        slingshot_environment(NULL, step_id, set_task_variable, spank);
    else if (node.step[0])
        set_task_variable(spank, CARRIER_STEP_VARIABLE, node.step);
}

/* Other nodes may still be running, so the daemon frees nothing until Slurm confirms the end. */
static void hint_at_end(spank_t spank, int argc, char **argv)
{
    uint32_t job, step_id, node_id;
    if (verdict_for_step(spank, &step_id) != VERDICT_GRANTED ||
        spank_get_item(spank, S_JOB_NODEID, &node_id) != ESPANK_SUCCESS || node_id != 0 ||
        spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS)
        return;

    char reason[SLINGSHOT_ERROR_SIZE];
    struct settings settings;
    settings_parse(argc, argv, &settings);
    struct slingshot_client *client = &settings.client;
    if (!client->timeout_ms || client->timeout_ms > MAX_HINT_MS)
        client->timeout_ms = MAX_HINT_MS;
    if (slingshot_step_ending(client, &node.grant, job, step_id, reason, sizeof reason) !=
        SLINGSHOT_OK)
        slurm_verbose("slingshot: the step's release is left to the daemon's sweep: %s", reason);
}

void stepd_exit(spank_t spank, int argc, char **argv)
{
    if (node.async_nodes)
        hint_at_end(spank, argc, argv);
    slingshot_wipe(&node.grant);
}
