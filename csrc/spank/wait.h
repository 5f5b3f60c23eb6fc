/* srun's wait for the collectives of a `require` step. */
#pragma once

#include "plugin.h"
#include "plugin_requests.h"
#include "settings.h"

/* Takes the value of --hwcoll-wait. Returns 0, or -1 once it has said what is wrong. */
int wait_choose(const char *argument);

uint32_t wait_seconds(const struct settings *settings);

/* slingshot_ask, with a wait under `require`. On a signal it exits, unless the step exists. */
enum slingshot_status wait_and_ask(const struct settings *settings,
                                   const struct slingshot_step *step, struct slingshot_ask *ask,
                                   struct slingshot_grant *grant, char *reason, size_t size);
