/*
 * The functions that Slurm calls in a switch plugin, as src/interfaces/switch.c lists them in each
 * release. Slurm's structures are all `void *` here: they are passed on, and never read.
 *
 * A row is X(result, name, parameters, arguments, the result when there is no plugin to wrap).
 * To accept another release, compare that file with this one, and add it to SWITCH_RELEASES in
 * slurm/versions.py.
 */
#pragma once

#include <slurm/slurm.h>

#define RELEASE (SLURM_VERSION_NUMBER & 0xffff00)
#define SLURM_24_11 SLURM_VERSION_NUM(24, 11, 0)
#define SLURM_25_05 SLURM_VERSION_NUM(25, 5, 0)
#define SLURM_25_11 SLURM_VERSION_NUM(25, 11, 0)
#define SLURM_26_05 SLURM_VERSION_NUM(26, 5, 0)

/* clang-format off */
#define NOTHING (void)0

#if RELEASE < SLURM_25_11
#define switch_p_jobinfo_pack       switch_p_pack_jobinfo
#define switch_p_jobinfo_unpack     switch_p_unpack_jobinfo
#define switch_p_jobinfo_free       switch_p_free_jobinfo
#define switch_p_stepinfo_build     switch_p_build_stepinfo
#define switch_p_stepinfo_duplicate switch_p_duplicate_stepinfo
#define switch_p_stepinfo_free      switch_p_free_stepinfo
#define switch_p_stepinfo_pack      switch_p_pack_stepinfo
#define switch_p_stepinfo_unpack    switch_p_unpack_stepinfo
#endif

/* These are forwarded, and also tell us of a step's or a job's life. plugin.c defines them. */
#define OBSERVED(X) \
    X(int,  switch_p_save,              (void), (), 0) \
    X(int,  switch_p_restore,           (bool recover), (recover), 0) \
    X(int,  switch_p_stepinfo_build,    (void **info, void *from, void *step), (info, from, step), 0) \
    X(void, switch_p_stepinfo_free,     (void *info), (info), NOTHING) \
    X(int,  switch_p_job_step_complete, (void *info, char *nodes), (info, nodes), 0) \
    X(void, switch_p_job_complete,      (void *job), (job), NOTHING)

#define IN_EVERY_RELEASE(X) \
    X(void, switch_p_jobinfo_pack,       (void *info, void *to, uint16_t v), (info, to, v), NOTHING) \
    X(int,  switch_p_jobinfo_unpack,     (void **info, void *from, uint16_t v), (info, from, v), 0) \
    X(void, switch_p_stepinfo_duplicate, (void *info, void **copy), (info, copy), NOTHING) \
    X(void, switch_p_stepinfo_pack,      (void *info, void *to, uint16_t v), (info, to, v), NOTHING) \
    X(int,  switch_p_stepinfo_unpack,    (void **info, void *from, uint16_t v), (info, from, v), 0) \
    X(int,  switch_p_job_preinit,        (void *step), (step), 0) \
    X(int,  switch_p_job_init,           (void *step), (step), 0) \
    X(int,  switch_p_job_postfini,       (void *step), (step), 0) \
    X(int,  switch_p_fs_init,            (void *step), (step), 0) \
    X(int,  switch_p_job_attach, \
      (void *info, char ***env, uint32_t node, uint32_t task, uint32_t nodes, uint32_t tasks, \
       uint32_t rank), (info, env, node, task, nodes, tasks, rank), 0)

#define UNTIL_25_05(X) \
    X(void, switch_p_job_start,       (void *job), (job), NOTHING) \
    X(void, switch_p_extern_stepinfo, (void **info, void *job), (info, job), NOTHING)
#define UNTIL_25_11(X) \
    X(void, switch_p_extern_step_fini, (uint32_t job), (job), NOTHING)
#define FROM_25_05(X) \
    X(void, switch_p_jobinfo_free, (void *job), (job), NOTHING)
#define FROM_25_11(X) \
    X(bool,     switch_p_setup_special_steps, (void), (), false) \
    X(int,      switch_p_job_start,           (void *job, bool test_only), (job, test_only), 0) \
    X(uint32_t, switch_p_job_channel,         (void *job, char *node), (job, node), NO_VAL)
#define FROM_26_05(X) \
    X(void, switch_p_stepmgr_init, (void), (), NOTHING) \
    X(void, switch_p_stepmgr_fini, (uint32_t job), (job), NOTHING)

#if RELEASE == SLURM_24_11
#define ONLY_FORWARDED(X) IN_EVERY_RELEASE(X) UNTIL_25_05(X) UNTIL_25_11(X)
#elif RELEASE == SLURM_25_05
#define ONLY_FORWARDED(X) IN_EVERY_RELEASE(X) UNTIL_25_05(X) UNTIL_25_11(X) FROM_25_05(X)
#elif RELEASE == SLURM_25_11
#define ONLY_FORWARDED(X) IN_EVERY_RELEASE(X) UNTIL_25_11(X) FROM_25_05(X) FROM_25_11(X)
#elif RELEASE == SLURM_26_05
#define ONLY_FORWARDED(X) IN_EVERY_RELEASE(X) FROM_25_05(X) FROM_25_11(X) FROM_26_05(X)
#else
#error "the switch interface of this Slurm release is not known"
#endif
/* clang-format on */
