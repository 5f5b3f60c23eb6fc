#include "stock.h"

#include <slurm/slurm.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Weak, so that the plugin loads without it. */
extern slurm_conf_t slurm_conf __attribute__((weak));

/* What follows the last `key` in SwitchParameters, or NULL. */
static const char *parameter(const char *key)
{
    const char *found = NULL, *rest = &slurm_conf ? slurm_conf.switch_param : NULL;
    for (; rest && *rest; rest += strcspn(rest, ",")) {
        rest += strspn(rest, ", ");
        if (strncasecmp(rest, key, strlen(key)) == 0)
            found = rest + strlen(key);
    }
    return found;
}

bool stock_is_active(void)
{
    return parameter("fm_url=");
}

bool stock_serves(uint32_t step_nodes)
{
    const char *threshold = parameter("hwcoll_num_nodes=");
    unsigned long nodes = threshold ? strtoul(threshold, NULL, 10) : 0;
    return stock_is_active() && nodes && step_nodes >= nodes;
}
