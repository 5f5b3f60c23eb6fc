/* The arguments on the plugstack.conf line, which slingshot-notify takes too. */
#pragma once

#include "slingshot_client.h"

struct settings {
    struct slingshot_client client; /* points into argv; what was not given is 0 or NULL */
    uint32_t min_nodes;
    uint32_t require_wait; /* seconds */
    bool off_by_default;
    bool auth_slurm;   /* `client` then has SLINGSHOT_AUTH_SLURM */
    char problem[320]; /* the first one found, or empty */
};

/*
 * A bad argument is reported in `problem`, and the other arguments still take effect.
 * A carriage return at the end of the last one is cut off in place.
 */
void settings_parse(int argc, char *const argv[], struct settings *settings);

/* Reads the value of require_wait= or --hwcoll-wait. Returns NULL, or what is wrong with it. */
const char *settings_parse_wait(const char *value, uint32_t *seconds);
