/* What the dispatcher calls, and what srun's side and slurmstepd's side share. */
#pragma once

#include <slurm/slurm.h>
#include <slurm/spank.h>

#include "carrier.h"

/* Slurm fixes the parameters of hooks and callbacks, and most of them need only a few. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* srun.c. salloc and sbatch call srun_init too, as they take --hwcoll. */
extern struct spank_option mode_option, addrs_option, wait_option;
void srun_init(spank_t spank, int argc, char **argv);
void srun_options_parsed(spank_t spank);
void srun_start_step(spank_t spank);
void srun_exit(void);

/* stepd.c */
extern struct spank_option carrier_option;
void stepd_init(spank_t spank);
void stepd_start_step(spank_t spank);
void stepd_start_task(spank_t spank, int argc, char **argv);
void stepd_exit(spank_t spank, int argc, char **argv);

/* options.c. Call these once srun has parsed its options, and the rest only if one is true. */
bool options_are_async(void);
bool options_make_step_in_job(void); /* an ordinary step, in a job that exists already */
bool options_other_cluster(char *name, size_t size); /* false, and `name` untouched, without -M */
uint32_t options_job(void);        /* 0 if unknown. For an array's element, it asks slurmctld */
uint32_t options_most_nodes(void); /* UINT32_MAX if the options set no bound */
bool options_job_is_below(uint32_t nodes); /* for certain, where the options give no node count */
const char *options_command(void); /* of the first component, while that is being parsed, or NULL */

/* These two are for nodes that lack the plugin, and act on a step that is about to be launched. */
void options_export(const char *names); /* whatever --export says. Each name ends with a comma */
void options_fail_tasks(void);

/* copies.c. Whether the hook was called for the first of plugstack.conf's lines that load us. */
bool is_first_copy(char **argv);

/* False for the batch script, the extern step and salloc's interactive shell. */
static inline bool get_ordinary_step(spank_t spank, uint32_t *step_id)
{
    return spank_get_item(spank, S_JOB_STEPID, step_id) == ESPANK_SUCCESS &&
           *step_id < SLURM_MAX_NORMAL_STEP_ID;
}
