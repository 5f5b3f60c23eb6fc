/*
 * Our options on a batch script's #SBATCH or #SCRON lines, which slurmrestd and scrontab do not
 * pass on. job_submit.lua reads them in the same way.
 */
#pragma once

#include <stdio.h>

enum { HEADER_OPTIONS = 3, HEADER_VALUE_SIZE = 64 };

/* The options' names as they end Slurm's variables, with '_' for '-'. */
extern const char *const header_names[HEADER_OPTIONS];

/* Each option's last value in the first component: unchecked, cut to fit, and empty if absent. */
struct header {
    char values[HEADER_OPTIONS][HEADER_VALUE_SIZE];
};

void header_read(FILE *script, struct header *header);
