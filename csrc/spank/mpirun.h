/*
 * Open MPI's mpirun starts the ranks of its own node itself, and uses srun only for its daemons on
 * the other nodes. So that all ranks agree, that step gets the variables that mpirun has, or none.
 */
#pragma once

#include "carrier.h"

/* Call this before the variables are removed from srun's environment. */
void mpirun_note_variables(void);

bool mpirun_is_daemon(const char *command); /* which may be NULL */

/* Whether mpirun had a whole set of variables. If so, it fills `step`, which must be empty. */
bool mpirun_take_grant(struct slingshot_grant *grant, char step[CARRIER_STEP_SIZE]);

/* mpirun sends srun's messages to /dev/null. If so, this adds the line to mpirun's own. */
void mpirun_repeat(const char *line);

/* The nodes that will have ranks, if the daemons' step has this many. */
uint32_t mpirun_nodes(uint32_t step_nodes);
