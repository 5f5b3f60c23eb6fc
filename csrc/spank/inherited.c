#include "inherited.h"

#include <stdlib.h>
#include <string.h>

/* Slurm derives these names from the plugin's and the option's. */
#define PREFIX "SLURM_SPANK_"
static const char *const variables[INHERITED_COUNT] = {
    [INHERITED_MODE] = PREFIX "_SLURM_SPANK_OPTION_slingshot_hwcoll",
    [INHERITED_ADDRS] = PREFIX "_SLURM_SPANK_OPTION_slingshot_hwcoll_addrs",
    [INHERITED_WAIT] = PREFIX "_SLURM_SPANK_OPTION_slingshot_hwcoll_wait",
};
static char *held_back[INHERITED_COUNT];

const char *inherited_value(enum inherited option)
{
    return getenv(variables[option]);
}

void inherited_hold_back(void)
{
    for (enum inherited option = 0; option < INHERITED_COUNT; option++) {
        const char *value = inherited_value(option);
        if (value && (held_back[option] = strdup(value)))
            unsetenv(variables[option]);
    }
}

void inherited_forget(enum inherited option)
{
    free(held_back[option]);
    held_back[option] = NULL;
}

void inherited_pass_on(spank_t spank)
{
    for (enum inherited option = 0; option < INHERITED_COUNT; option++) {
        if (held_back[option]) {
            setenv(variables[option], held_back[option], 1);
            /* This is where job_submit.lua looks. */
            spank_job_control_setenv(spank, variables[option] + strlen(PREFIX), held_back[option],
                                     1);
        }
    }
}
