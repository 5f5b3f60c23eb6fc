#include "inherited.h"

#include <stdlib.h>
#include <string.h>

static const char *const variables[INHERITED_COUNT] = {
    [INHERITED_MODE] = INHERITED_PREFIX "hwcoll",
    [INHERITED_ADDRS] = INHERITED_PREFIX "hwcoll_addrs",
    [INHERITED_WAIT] = INHERITED_PREFIX "hwcoll_wait",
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
            spank_job_control_setenv(spank, variables[option] + strlen("SLURM_SPANK_"),
                                     held_back[option], 1);
        }
    }
}
