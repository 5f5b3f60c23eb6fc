/*
 * What srun tells slurmstepd about a step, in the protocol's key=value lines.
 * A user can forge it and slurmstepd reads it as root, so nothing in it is trusted.
 */
#pragma once

#include "slingshot_client.h"

#define CARRIER_STEP_VARIABLE "FI_CXI_COLL_JOB_STEP_ID"
#define CARRIER_STEP_SIZE (64 + 1)

/* Holds the largest grant, a step's name, their keys and a closing NUL. */
#define CARRIER_SIZE (sizeof(struct slingshot_grant) + CARRIER_STEP_SIZE + 128)

enum verdict {
    VERDICT_WITHOUT, /* run the tasks without collectives */
    VERDICT_GRANTED,
    VERDICT_FAIL,  /* collectives were required and not granted */
    VERDICT_STOCK, /* they are required, and Slurm's own plugin must have given them */
};

/* `grant` is read only for VERDICT_GRANTED. */
void carrier_format(enum verdict verdict, const struct slingshot_grant *grant,
                    char text[CARRIER_SIZE]);

/* NULL or anything malformed is VERDICT_WITHOUT. Only VERDICT_GRANTED leaves *grant non-zero. */
enum verdict carrier_parse(const char *text, struct slingshot_grant *grant);

/*
 * For `srun --async`, which cannot know its step's size: the verdict holds only if the step has
 * at least `nodes` nodes, which must not be 0.
 */
void carrier_mark_async(uint32_t nodes, char text[CARRIER_SIZE]);

/* That number of nodes, or 0 for an ordinary step's carrier or a malformed one. */
uint32_t carrier_async_nodes(const char *text);

/* For a grant that is not the step's own: the name that its tasks get in place of the step's id. */
void carrier_mark_step(const char step[CARRIER_STEP_SIZE], char text[CARRIER_SIZE]);

/* That name, or "" if there is none, or it is too long or the carrier malformed. */
void carrier_step(const char *text, char step[CARRIER_STEP_SIZE]);
