/* Tells the daemons what has ended, from a thread of its own. None of these functions waits. */
#pragma once

#include <stdint.h>
#include <time.h>

#define WHOLE_JOB UINT32_MAX

struct ending {
    uint32_t job;   /* the raw id; the leader's for a heterogeneous job */
    uint32_t step;  /* or WHOLE_JOB */
    uint32_t nodes; /* of a step, over all its components */
    time_t began;   /* of a step: this tells the daemon which run of the job it belongs to */
};

/* Only notes its arguments: srun and slurmd load the plugin too, and never report anything. */
void reporter_init(const char *plugstack, const char *cluster);

/* If the queue is full the ending is dropped, and left to the daemon's sweep. */
void reporter_add(struct ending ending);

/* The thread ends by itself, which is why the plugin is linked with -z nodelete. */
void reporter_fini(void);
