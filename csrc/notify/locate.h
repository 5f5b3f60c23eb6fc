/* Finds plugstack.conf without Slurm's library, or the variables that EpilogSlurmctld lacks. */
#pragma once

#include <limits.h>

void locate_plugstack(char path[PATH_MAX]);
