/*
 * switch/slingshot_hwcoll. It forwards every call to switch/hpe_slingshot, if that is installed,
 * and tells the daemons when a step or job is complete.
 *
 * slurmctld calls it with its job lock held, so nothing here waits (see reporter.c), and grants are
 * left to the SPANK plugin. What Slurm stores and sends is exactly the wrapped plugin's.
 */
#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "interface.h"
#include "internals.h"
#include "reporter.h"
#include "steps.h"

#define WRAPPED "hpe_slingshot"
/*
 * Slurm stores the id with a plugin's data, and skips data whose id it does not know. With two ids,
 * a host that lacks the wrapped plugin cannot misread the data of a host that has it.
 */
#define ID_WRAPPING 0x48574301
#define ID_ALONE 0x48574300

const char plugin_name[] = "Slingshot hardware collectives";
const char plugin_type[] = "switch/slingshot_hwcoll";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;
uint32_t plugin_id = ID_ALONE;

/* `slingshot-admin doctor` searches the file for this text. build-plugin defines the version. */
static const char built_for[] = "slingshot-switch-built-for-slurm=" SLINGSHOT_SLURM_VERSION;

#define MEMBER(result, name, parameters, arguments, alone) result(*name) parameters;
static struct {
    void *handle;
    OBSERVED(MEMBER)
    ONLY_FORWARDED(MEMBER)
} wrapped;

#define FORWARD(result, name, parameters, arguments, alone)                                        \
    result name parameters                                                                         \
    {                                                                                              \
        return wrapped.handle ? wrapped.name arguments : alone;                                    \
    }
ONLY_FORWARDED(FORWARD)

static bool wrapped_is_installed(void)
{
    for (const char *folder = slurm_conf.plugindir; folder && *folder;) {
        char path[PATH_MAX];
        int length = (int)strcspn(folder, ":");
        snprintf(path, sizeof path, "%.*s/switch_" WRAPPED ".so", length, folder);
        if (access(path, F_OK) == 0)
            return true;
        folder += length + (folder[length] == ':');
    }
    return false;
}

static bool load_wrapped(void)
{
    const char *missing = NULL;
    void *handle = plugin_load_and_link("switch/" WRAPPED, 0, NULL, NULL);
    if (!handle) {
        slurm_error("%s: switch/" WRAPPED " is installed, but does not load", plugin_type);
        return false;
    }
#define TEXT(name) #name
#define FIND(result, name, ...)                                                                    \
    if (!(wrapped.name = dlsym(handle, TEXT(name))))                                               \
        missing = TEXT(name);
    OBSERVED(FIND)
    ONLY_FORWARDED(FIND)
    if (missing) {
        slurm_error("%s: switch/" WRAPPED " lacks %s", plugin_type, missing);
        plugin_unload(handle);
        return false;
    }
    wrapped.handle = handle;
    return true;
}

int init(void)
{
    /* Going on without a plugin that is installed would start jobs that have no VNI. */
    if (wrapped_is_installed() && !load_wrapped())
        return SLURM_ERROR;
    plugin_id = wrapped.handle ? ID_WRAPPING : ID_ALONE;
    slurm_debug("%s wraps %s (%s)", plugin_type, wrapped.handle ? "switch/" WRAPPED : "nothing",
                built_for);

    char *beside = get_extra_conf_path("plugstack.conf");
    reporter_init(slurm_conf.plugstack ? slurm_conf.plugstack : beside, slurm_conf.cluster_name);
    slurm_xfree((void **)&beside);
    return SLURM_SUCCESS;
}

void fini(void)
{
    steps_forget_all();
    reporter_fini();
    if (wrapped.handle)
        plugin_unload(wrapped.handle);
    wrapped.handle = NULL;
}

/*
 * slurmctld saves only when it stops serving. A backup that takes over again frees its old records
 * before it restores, and so "completes" steps that still run.
 */
static atomic_bool standing_by;

int switch_p_save(void)
{
    standing_by = true;
    return wrapped.handle ? wrapped.switch_p_save() : SLURM_SUCCESS;
}

int switch_p_restore(bool recover)
{
    steps_forget_all();
    standing_by = false;
    return wrapped.handle ? wrapped.switch_p_restore(recover) : SLURM_SUCCESS;
}

/*
 * hpe_slingshot looks for a heterogeneous step's first component with a key whose `sluid` it never
 * sets. Unless that part of the stack is 0, newer releases give each component a VNI of its own.
 */
__attribute__((noinline, no_sanitize_address)) static void clear_stack(void)
{
    volatile uint64_t below[512];
    for (size_t i = 0; i < sizeof below / sizeof *below; i++)
        below[i] = 0;
}

int switch_p_stepinfo_build(void **info, void *from, void *step)
{
    int status = SLURM_SUCCESS;
    if (wrapped.handle) {
        clear_stack();
        status = wrapped.switch_p_stepinfo_build(info, from, step);
    } else {
        *info = malloc(1); /* only its address matters: Slurm names the step by it later */
    }
    if (status == SLURM_SUCCESS && *info && step)
        steps_add(*info, step);
    return status;
}

void switch_p_stepinfo_free(void *info)
{
    steps_forget(info);
    if (wrapped.handle)
        wrapped.switch_p_stepinfo_free(info);
    else
        free(info);
}

int switch_p_job_step_complete(void *info, char *nodes)
{
    if (!standing_by)
        steps_complete(info, nodes);
    return wrapped.handle ? wrapped.switch_p_job_step_complete(info, nodes) : SLURM_SUCCESS;
}

void switch_p_job_complete(void *job)
{
    steps_complete_job(job);
    if (wrapped.handle)
        wrapped.switch_p_job_complete(job);
}
