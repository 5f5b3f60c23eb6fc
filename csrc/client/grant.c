/* Turns a grant into a task's environment variables. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "message.h"

int slingshot_environment(const struct slingshot_grant *grant, uint32_t step_id,
                          slingshot_set_variable *set, void *context)
{
    static const struct slingshot_grant nothing;
    const struct slingshot_grant *values = grant ? grant : &nothing;
    char step[16], addrs[16], min_nodes[16];
    snprintf(step, sizeof step, "%" PRIu32, step_id);
    snprintf(addrs, sizeof addrs, "%" PRIu32, values->addrs);
    snprintf(min_nodes, sizeof min_nodes, "%" PRIu32, values->min_nodes);

    const struct {
        const char *name, *value;
    } variables[] = {
        {"FI_CXI_COLL_JOB_ID", values->name},
        {"FI_CXI_COLL_JOB_STEP_ID", step},
        /* The only secret. */
        {"FI_CXI_COLL_MCAST_TOKEN", values->token},
        {"FI_CXI_COLL_FABRIC_MGR_URL", values->url},
        {"FI_CXI_HWCOLL_ADDRS_PER_JOB", addrs},
        {"FI_CXI_HWCOLL_MIN_NODES", min_nodes},
    };
    int failure = 0;
    for (size_t i = 0; i < SLINGSHOT_COUNT(variables); i++) {
        int result = set(context, variables[i].name, grant ? variables[i].value : NULL);
        failure = failure ? failure : result;
    }
    if (!failure && values->cacert[0])
        failure = set(context, "FI_CXI_COLL_FABRIC_MGR_CACERT", values->cacert);
    return failure;
}

void slingshot_wipe(struct slingshot_grant *grant)
{
    explicit_bzero(grant, sizeof *grant);
}
