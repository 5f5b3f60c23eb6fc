/*
 * The SPANK plugin's entry points. srun asks the daemon for a grant, sends the verdict to the nodes
 * with the launch, and releases the step when it exits (srun.c). slurmstepd only applies that
 * verdict (stepd.c). An asynchronous step outlives its srun, so its first node reports its end.
 *
 * Every hook returns success, because an error would do harm or nothing: under sbatch, one from a
 * node's hook drains the node; under salloc, one from srun's hook leaves a step that holds its CPUs
 * and never starts; and Slurm ignores the errors of an `optional` plugin.
 */
#include "plugin.h"
#include "settings.h"

SPANK_PLUGIN(slingshot, 1)

/* `doctor` and `verify` search the file for these texts. build-plugin defines the values. */
static const char version[] = "slingshot-plugin-version=" SLINGSHOT_VERSION;
static const char built_for[] = "slingshot-built-for-slurm=" SLINGSHOT_SLURM_RELEASE;

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    spank_context_t context = spank_context();
    slurm_debug2("%s %s", version, built_for); /* also keeps the linker from dropping the texts */

    if (context != S_CTX_SLURMD && !is_first_copy(argv)) {
        slurm_debug("slingshot: plugstack.conf lists the plugin again; only its first line counts");
    } else if (context == S_CTX_LOCAL || context == S_CTX_ALLOCATOR) {
        srun_init(spank, argc, argv);
    } else if (context == S_CTX_REMOTE) {
        stepd_init(spank);
    } else if (context == S_CTX_SLURMD) {
        /* slurmd uses no setting, but its log is where an administrator will see a mistake. */
        struct settings settings;
        settings_parse(argc, argv, &settings);
        if (settings.problem[0])
            slurm_error("slingshot: plugstack.conf: %s", settings.problem);
    }
    return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
    if (is_first_copy(argv) && !spank_remote(spank))
        srun_options_parsed(spank);
    return ESPANK_SUCCESS;
}

int slurm_spank_local_user_init(spank_t spank, int argc, char **argv)
{
    if (is_first_copy(argv))
        srun_start_step(spank);
    return ESPANK_SUCCESS;
}

int slurm_spank_user_init(spank_t spank, int argc, char **argv)
{
    if (is_first_copy(argv))
        stepd_start_step(spank);
    return ESPANK_SUCCESS;
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    if (is_first_copy(argv))
        stepd_start_task(spank, argc, argv);
    return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int argc, char **argv)
{
    if (!is_first_copy(argv))
        return ESPANK_SUCCESS;
    if (spank_remote(spank))
        stepd_exit(spank, argc, argv);
    else
        srun_exit();
    return ESPANK_SUCCESS;
}
