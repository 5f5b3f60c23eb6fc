/* The arguments on the plugstack.conf line, which slingshot-notify takes too. */
#ifndef SLINGSHOT_SETTINGS_H
#define SLINGSHOT_SETTINGS_H

#include "slingshot_client.h"

struct settings {
    struct slingshot_client client; /* points into argv; what was not given is 0 or NULL */
    uint32_t min_nodes;
    bool off_by_default;
    char problem[320]; /* the first one found, or empty */
};

/* Good arguments take effect even beside bad ones. */
void settings_parse(int argc, char *const argv[], struct settings *settings);

#endif
