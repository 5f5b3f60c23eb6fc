/*
 * Follows each step from its creation to its end, and reports it once all of its components have
 * ended. Slurm names a component only by `info`, the switch plugin's data for it.
 */
#pragma once

/* `record` is Slurm's step record. The batch, extern and interactive steps are not followed. */
void steps_add(const void *info, void *record);

/* Does nothing for a component that was not added, as is any from before slurmctld's restart. */
void steps_complete(const void *info, const char *node_list);

/* The component goes without having completed, so its step is never reported. */
void steps_forget(const void *info);
void steps_forget_all(void);

/* `record` is Slurm's job record. */
void steps_complete_job(void *record);
