/* srun's side of the plugin: it asks for a grant, tells the nodes, and releases the step. */
#include <errno.h>
#include <slurm/slurmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "inherited.h"
#include "message.h"
#include "mpirun.h"
#include "plugin.h"
#include "stock.h"
#include "transport.h"
#include "wait.h"

/* Set by srun when the job is on another cluster. Weak, so that the plugin loads without it. */
#pragma weak working_cluster_rec

/* Slurm derives this name from the plugin's and the option's. */
#define CARRIER_VARIABLE "_SLURM_SPANK_OPTION_slingshot_hwcoll_verdict"

/* With this set, srun prints our arguments, for commands on a node that has no plugstack.conf. */
#define SHOW_ARGUMENTS_VARIABLE "SLINGSHOT_SHOW_ARGUMENTS"

/* A release gets this long even if the grant used up timeout_ms. */
#define MIN_RELEASE_MS 100

#define NAMES_SIZE 256 /* of all our variables, with commas */

#define WITHOUT "slingshot: running without hardware collectives: "
#define REQUIRED "slingshot: hardware collectives are required but not available: "
#define USE_SRUN                                                                                   \
    "Open MPI's mpirun has none for the ranks on its own node; start the program with srun"
#define MPIRUN_REASON USE_SRUN ", or with `slingshot-admin run -- mpirun ...`"

enum mode { MODE_UNSET, MODE_AUTO, MODE_OFF, MODE_REQUIRE };

static struct {
    struct settings settings;
    enum mode mode;
    struct slingshot_ask ask;
    unsigned components; /* of the step, counted as their options are parsed */
    struct slingshot_step step;
    struct slingshot_grant grant;
    char cluster[512];
    pid_t holder;   /* the process that must release the grant, or 0 */
    int unspent_ms; /* what the grant left of timeout_ms, for the release */
    bool for_mpirun;
    char borrowed_step[CARRIER_STEP_SIZE]; /* not empty if the grant is mpirun's */
} srun;

/*
 * For each later component of a heterogeneous step, Slurm calls an option's function again with the
 * value inherited from sbatch or salloc. That must not override srun's own.
 */
static bool is_inherited_again(enum inherited option, const char *argument)
{
    const char *inherited = inherited_value(option);
    return srun.components > 0 && argument && inherited && strcmp(argument, inherited) == 0;
}

static int on_mode(int value, const char *argument, int remote)
{
    static const char *const names[] = {
        [MODE_AUTO] = "auto", [MODE_OFF] = "off", [MODE_REQUIRE] = "require"};
    if (remote)
        return 0;
    inherited_forget(INHERITED_MODE);
    if (is_inherited_again(INHERITED_MODE, argument))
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

struct spank_option mode_option = {
    .name = "hwcoll",
    .arginfo = "auto|off|require",
    .usage = "Use Slingshot hardware collectives if available (auto), never (off), "
             "or fail the step without them (require).",
    .has_arg = 1,
    .cb = on_mode,
};

static int on_addrs(int value, const char *argument, int remote)
{
    inherited_forget(INHERITED_ADDRS);
    if (remote || is_inherited_again(INHERITED_ADDRS, argument))
        return 0;
    if (slingshot_number(argument, &srun.ask.addrs) && srun.ask.addrs > 0)
        return 0;
    slurm_error("slingshot: --hwcoll-addrs takes a whole number above 0; for none, "
                "use --hwcoll=off");
    return -1;
}

struct spank_option addrs_option = {
    .name = "hwcoll-addrs",
    .arginfo = "N",
    .usage = "Reserve N multicast addresses for the job's hardware collectives, "
             "within the site's cap.",
    .has_arg = 1,
    .cb = on_addrs,
};

static int on_wait(int value, const char *argument, int remote)
{
    inherited_forget(INHERITED_WAIT);
    return remote || is_inherited_again(INHERITED_WAIT, argument) ? 0 : wait_choose(argument);
}

struct spank_option wait_option = {
    .name = "hwcoll-wait",
    .arginfo = "SECONDS",
    .usage = "With --hwcoll=require, wait this long for hardware collectives to become available.",
    .has_arg = 1,
    .cb = on_wait,
};

/*
 * srun sets SLURM_CLUSTER_NAME for a job that it allocates, and inherits it inside a job. With
 * --jobid from outside a job it is unset. With -M, Slurm before 26.05 leaves the local cluster's
 * name in it, so working_cluster_rec comes first.
 */
static const char *cluster_name(void)
{
    if (&working_cluster_rec && working_cluster_rec && working_cluster_rec->name)
        return working_cluster_rec->name;
    const char *name = getenv("SLURM_CLUSTER_NAME");
    return name ? name : "";
}

/* In a heterogeneous step, SPANK's items describe one component only, so use the environment. */
static void describe_step(spank_t spank, struct slingshot_step *step)
{
    if (!slingshot_number(getenv("SLURM_JOB_ID"), &step->job))
        spank_get_item(spank, S_JOB_ID, &step->job);
    if (srun.components < 2 || !slingshot_number(getenv("SLURM_JOB_NUM_NODES"), &step->nodes))
        spank_get_item(spank, S_JOB_NNODES, &step->nodes);
}

static enum slingshot_status ask_daemon(char *reason, size_t size)
{
    struct slingshot_client *client = &srun.settings.client;
    if (srun.settings.problem[0]) {
        snprintf(reason, size, "plugstack.conf: %s", srun.settings.problem);
        return srun.ask.may_be_small ? SLINGSHOT_SKIPPED : SLINGSHOT_INVALID;
    }
    snprintf(srun.cluster, sizeof srun.cluster, "%s", cluster_name());
    if (srun.ask.kind != SLINGSHOT_ASK_GRANT) {
        options_other_cluster(srun.cluster, sizeof srun.cluster);
        if (!(srun.step.job = options_job())) {
            snprintf(reason, size, "cannot find the job's own id; give that number to --jobid");
            return srun.ask.may_be_small ? SLINGSHOT_SKIPPED : SLINGSHOT_INVALID;
        }
    }
    client->cluster = srun.cluster;
    if (!client->timeout_ms)
        client->timeout_ms = SLINGSHOT_DEFAULT_TIMEOUT_MS;
    slingshot_number(getenv("SLURM_RESTART_COUNT"), &srun.step.restart);
    srun.step.require = srun.mode == MODE_REQUIRE;
    srun.ask.is_chosen = srun.mode != MODE_UNSET;
    srun.ask.sees_trial = stock_is_active();

    int64_t start_ms = slingshot_now_ms();
    enum slingshot_status status =
        wait_and_ask(&srun.settings, &srun.step, &srun.ask, &srun.grant, reason, size);
    srun.unspent_ms = client->timeout_ms - (int)(slingshot_now_ms() - start_ms);
    return status;
}

static bool is_off(void)
{
    return srun.mode == MODE_UNSET ? srun.settings.off_by_default || stock_is_active()
                                   : srun.mode == MODE_OFF;
}

/* Only the nodes can see whether Slurm's own plugin has served the step. */
static enum verdict leave_to_stock(void)
{
    return srun.mode == MODE_REQUIRE ? VERDICT_STOCK : VERDICT_WITHOUT;
}

/* For the step in srun.step. Of an asynchronous one, only the size need be there. */
static enum verdict decide(void)
{
    char reason[SLINGSHOT_ERROR_SIZE];
    /* min_nodes only saves requests. The threshold is the daemon's, and may be lower. */
    srun.ask.may_be_small = srun.step.nodes < srun.settings.min_nodes;
    if (is_off() || (srun.ask.may_be_small && srun.mode != MODE_REQUIRE))
        return VERDICT_WITHOUT;
    bool is_sized = srun.step.nodes != UINT32_MAX;
    if (is_sized && stock_serves(srun.step.nodes))
        return leave_to_stock();

    enum slingshot_status status = ask_daemon(reason, sizeof reason);
    if (status == SLINGSHOT_OK) {
        slurm_verbose("slingshot: hardware collectives granted as %s", srun.grant.name);
        if (srun.grant.addrs < srun.ask.addrs)
            slurm_info("slingshot: running with %u multicast addresses, not %u: %s",
                       srun.grant.addrs, srun.ask.addrs, reason);
        return VERDICT_GRANTED;
    }
    if (status == SLINGSHOT_SKIPPED)
        return VERDICT_WITHOUT;
    /* As a site switches, slurm.conf loses fm_url before Slurm's daemons do. */
    if (srun.ask.is_left_to_stock && !(is_sized && stock_is_active()))
        return leave_to_stock();
    if (srun.mode == MODE_REQUIRE) {
        slurm_error(REQUIRED "%s", reason);
        return VERDICT_FAIL;
    }
    slurm_info(WITHOUT "%s", reason);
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
    if (srun.borrowed_step[0])
        carrier_mark_step(srun.borrowed_step, entry + strlen(prefix));

    /* Unlike setenv, putenv keeps no copy that we could not wipe. */
    bool sent =
        putenv(entry) == 0 && spank_option_getopt(spank, &carrier_option, &copy) == ESPANK_SUCCESS;
    unsetenv(CARRIER_VARIABLE);
    explicit_bzero(entry, sizeof entry);
    if (!sent && verdict != VERDICT_WITHOUT)
        slurm_error(WITHOUT "cannot tell the nodes");
}

/*
 * An asynchronous step has no id or size yet, and no later hook in srun. Its request is for the
 * most nodes that it could have, and the nodes apply the threshold. Its launch carries no options,
 * but slurmstepd also takes them from the step's environment, and then removes them.
 */
static void start_async_step(void)
{
    srun.ask.kind = SLINGSHOT_ASK_UNNUMBERED;
    srun.step.nodes = options_most_nodes();
    enum verdict verdict = decide();
    /* No step exists yet, so this leaves nothing behind, and the user gets a status. */
    if (verdict == VERDICT_FAIL)
        exit(1);

    bool daemon_decides = srun.mode == MODE_REQUIRE && verdict != VERDICT_STOCK;
    uint32_t ours = daemon_decides ? 1 : srun.settings.min_nodes;
    uint32_t daemons = srun.grant.min_nodes;
    char text[CARRIER_SIZE];
    carrier_format(verdict, &srun.grant, text);
    carrier_mark_async(ours > daemons ? ours : daemons, text);
    slingshot_wipe(&srun.grant);
    setenv(CARRIER_VARIABLE, text, 1);
    explicit_bzero(text, sizeof text);
}

/*
 * Waits while there is no step yet, and so no credential to run out. Whatever comes of it, the
 * step's own request decides. Each component of a heterogeneous step adds its nodes, and asks
 * again.
 */
static void wait_until_ready(void)
{
    char reason[SLINGSHOT_ERROR_SIZE];
    if (__builtin_add_overflow(srun.step.nodes, options_most_nodes(), &srun.step.nodes))
        srun.step.nodes = UINT32_MAX;
    srun.ask.kind = SLINGSHOT_ASK_READY;
    if (srun.mode == MODE_REQUIRE && wait_seconds(&srun.settings) &&
        srun.step.nodes >= srun.settings.min_nodes && !stock_serves(srun.step.nodes) &&
        !options_job_is_below(srun.settings.min_nodes))
        ask_daemon(reason, sizeof reason);
    srun.ask.kind = SLINGSHOT_ASK_GRANT;
}

/* Under `require` a daemon has the last word, but nothing is worth waiting for. */
static bool is_mpirun_too_small(void)
{
    char reason[SLINGSHOT_ERROR_SIZE];
    srun.step.nodes = mpirun_nodes(options_most_nodes());
    srun.ask.may_be_small = srun.step.nodes < srun.settings.min_nodes;
    if (srun.mode != MODE_REQUIRE)
        return srun.ask.may_be_small;
    srun.ask.kind = SLINGSHOT_ASK_READY;
    wait_choose("0");
    return ask_daemon(reason, sizeof reason) == SLINGSHOT_SKIPPED;
}

static void fail_mpirun(const char *message)
{
    char line[SLINGSHOT_ERROR_SIZE];
    snprintf(line, sizeof line, "error: %s", message);
    slurm_error("%s", message);
    mpirun_repeat(line);
    exit(1); /* no step exists yet */
}

/* No grant of the step's own could reach the ranks on mpirun's node, so none is asked for. */
static void prepare_mpirun_step(void)
{
    srun.for_mpirun = true;
    if (stock_serves(mpirun_nodes(options_most_nodes()))) {
        if (srun.mode == MODE_REQUIRE)
            fail_mpirun(REQUIRED USE_SRUN);
        return;
    }
    if (mpirun_take_grant(&srun.grant, srun.borrowed_step) || is_off() || is_mpirun_too_small())
        return;
    if (srun.mode == MODE_REQUIRE)
        fail_mpirun(REQUIRED MPIRUN_REASON);
    /* The default min_nodes says nothing about the threshold, and small jobs must stay silent. */
    if (srun.settings.min_nodes > 1) {
        slurm_info(WITHOUT MPIRUN_REASON);
        mpirun_repeat(WITHOUT MPIRUN_REASON);
    }
}

/* `names` is NULL, or collects those that are set. */
static int set_own_variable(void *names, const char *name, const char *value)
{
    if (names) {
        size_t length = strlen(names);
        snprintf((char *)names + length, NAMES_SIZE - length, "%s,", name);
    }
    return value ? setenv(name, value, 1) : unsetenv(name);
}

/* Tasks on a node that lacks the plugin get only what srun exports. */
static void export_grant(void)
{
    char names[NAMES_SIZE] = "";
    slingshot_environment(&srun.grant, srun.step.id, set_own_variable, names);
    if (srun.borrowed_step[0])
        setenv(CARRIER_STEP_VARIABLE, srun.borrowed_step, 1);
    options_export(names);
}

void srun_init(spank_t spank, int argc, char **argv)
{
    settings_parse(argc, argv, &srun.settings);
    spank_option_register(spank, &mode_option);
    spank_option_register(spank, &addrs_option);
    spank_option_register(spank, &wait_option);
    if (spank_context() == S_CTX_LOCAL)
        mpirun_note_variables();
    /*
     * Keep an enclosing step's token out of salloc's shell, of the job that sbatch stores, and of
     * tasks on a node that lacks the plugin. Later, srun has copied its environment.
     */
    slingshot_environment(NULL, 0, set_own_variable, NULL);
    if (spank_context() == S_CTX_ALLOCATOR)
        inherited_hold_back();
    else if (getenv(SHOW_ARGUMENTS_VARIABLE))
        for (int i = 0; i < argc; i++)
            printf("slingshot-argument %s\n", argv[i]);
}

/* A batch script gets the first component's options only. Unlike it, salloc's shell gets all. */
static void refuse_late_requirement(void)
{
    static bool first_requires;
    const char *inherited = inherited_value(INHERITED_MODE);
    if (srun.components == 1)
        first_requires = srun.mode == MODE_UNSET ? inherited && strcmp(inherited, "require") == 0
                                                 : srun.mode == MODE_REQUIRE;
    if (srun.mode == MODE_REQUIRE && !first_requires &&
        strcmp(program_invocation_short_name, "sbatch") == 0) {
        slurm_error(
            "slingshot: give --hwcoll=require with the first component of a heterogeneous job");
        exit(1);
    }
}

/* Slurm calls init_post_opt once for each component of a heterogeneous job or step. */
void srun_options_parsed(spank_t spank)
{
    srun.components++;
    inherited_pass_on(spank);
    refuse_late_requirement();
    /* Slurm refuses an asynchronous step that has several components. */
    if (srun.components == 1 && options_are_async())
        start_async_step();
    else if (srun.components == 1 && options_make_step_in_job() &&
             mpirun_is_daemon(options_command()))
        prepare_mpirun_step();
    else if (!srun.for_mpirun && options_make_step_in_job())
        wait_until_ready();
}

void srun_start_step(spank_t spank)
{
    enum verdict verdict = VERDICT_WITHOUT;
    if (srun.for_mpirun) {
        verdict = srun.borrowed_step[0] ? VERDICT_GRANTED : VERDICT_WITHOUT;
    } else if (get_ordinary_step(spank, &srun.step.id)) {
        describe_step(spank, &srun.step);
        verdict = decide();
    }
    /* Always sent: the nodes take the first verdict, which must not be one of the user's. */
    send_verdict(spank, verdict);
    if (verdict == VERDICT_GRANTED) {
        srun.holder = srun.for_mpirun ? 0 : getpid();
        export_grant();
    } else if (verdict == VERDICT_FAIL) {
        options_fail_tasks();
    }
    explicit_bzero(srun.grant.token, sizeof srun.grant.token);
}

void srun_exit(void)
{
    /* This runs from atexit, so a child of srun can get here too. */
    if (srun.holder != getpid())
        return;
    srun.holder = 0;

    char reason[SLINGSHOT_ERROR_SIZE];
    struct slingshot_client client = srun.settings.client;
    client.timeout_ms = srun.unspent_ms > MIN_RELEASE_MS ? srun.unspent_ms : MIN_RELEASE_MS;
    if (slingshot_release(&client, &srun.grant, srun.step.id, reason, sizeof reason) !=
        SLINGSHOT_OK)
        slurm_verbose("slingshot: the step's release is left to the daemon's sweep: %s", reason);
}
