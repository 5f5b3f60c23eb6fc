/* The options of an enclosing job, which sbatch and salloc pass on unless they get their own. */
#pragma once

#include <slurm/spank.h>

/* With an option's name, the variable that holds it. Slurm derives it from the plugin's name. */
#define INHERITED_PREFIX "SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_"

enum inherited { INHERITED_MODE, INHERITED_ADDRS, INHERITED_WAIT, INHERITED_COUNT };

/* The value in the environment, or NULL. */
const char *inherited_value(enum inherited option);

/* sbatch lets the environment override an #SBATCH line, so hide it until those have been read. */
void inherited_hold_back(void);

/* The job has been given this option itself. */
void inherited_forget(enum inherited option);

/* Gives the job what was held back and has not been forgotten. */
void inherited_pass_on(spank_t spank);
