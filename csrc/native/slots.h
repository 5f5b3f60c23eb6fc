/* The job_hwcoll slot table: one slot per job, hashed by job id. The caller does the locking. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct job_hwcoll {
    uint32_t job;
    uint32_t run;
    uint32_t owner;
    uint32_t restart_hint;
    uint32_t addrs; /* the record's quota */
    double expiry;
    const char *token;
};

struct slot_table;

struct slot_table *slots_create(void);
void slots_destroy(struct slot_table *table);

/* Stores a copy, replacing the job's slot. Returns false, changing nothing, if memory ran out. */
bool slots_put(struct slot_table *table, const struct job_hwcoll *slot);

/* Returns NULL if the job has no slot. The pointer is good until the table next changes. */
const struct job_hwcoll *slots_get(const struct slot_table *table, uint32_t job);

void slots_drop(struct slot_table *table, uint32_t job);
size_t slots_count(const struct slot_table *table);

/* jobs must have room for slots_count ids. */
void slots_jobs(const struct slot_table *table, uint32_t *jobs);
