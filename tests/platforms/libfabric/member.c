/*
 * Member 0 of collective groups, with libfabric's own code for talking to the fabric manager.
 * It answers each line of its input, "create" or "delete ADDRESS", with the address or an error.
 */
#include <stdlib.h>
#include <unistd.h>

#include "cxip.h"

static struct {
    char *coll_job_id, *coll_job_step_id, *coll_fabric_mgr_url, *coll_mcast_token;
    long coll_timeout_usec;
} cxip_env = {.coll_timeout_usec = 1000000};

#include "functions.inc" /* the test takes these from libfabric's source */

static void finish_requests(void)
{
    while (cxip_curl_progress(NULL) != -FI_ENODATA)
        usleep(1000);
}

static void answer(int error, int address)
{
    if (error == FI_CXI_ERRNO_JOIN_MCAST_INUSE)
        puts("MCAST_INUSE");
    else if (error)
        printf("error %d\n", error);
    else
        printf("%d\n", address);
    fflush(stdout);
}

static void create(void)
{
    /* A NIC can be the root of only one group, so each group gets two of its own. */
    static int groups;
    fi_addr_t nic = 0xA00F0 + 0x100 * atoi(cxip_env.coll_job_step_id) + 2 * groups++;
    fi_addr_t members[] = {nic, nic + 1};
    struct cxip_av_set group = {.fi_addr_ary = members, .fi_addr_cnt = 2};
    struct cxip_ep_obj endpoint = {.auth_key.vni = 1};
    struct cxip_join_state join = {.av_set_obj = &group, .ep_obj = &endpoint, .prov_errno = -1};
    _create_mcast_addr(&join);
    finish_requests();
    answer(join.prov_errno, join.bcast_data.mcast_addr);
}

static void delete(int address)
{
    struct cxip_coll_mc group = {.mcast_addr = address, .close_state = -1};
    _curl_delete_mc_obj(&group);
    finish_requests();
    answer(group.close_state, address);
}

int main(void)
{
    cxip_env.coll_job_id = getenv("FI_CXI_COLL_JOB_ID");
    cxip_env.coll_job_step_id = getenv("FI_CXI_COLL_JOB_STEP_ID");
    cxip_env.coll_fabric_mgr_url = getenv("FI_CXI_COLL_FABRIC_MGR_URL");
    cxip_env.coll_mcast_token = getenv("FI_CXI_COLL_MCAST_TOKEN");
    if (cxip_env_validate_url(cxip_env.coll_fabric_mgr_url) || cxip_curl_init()) {
        fputs("libfabric refuses the URL, or cannot load libcurl\n", stderr);
        return 1;
    }
    char line[80];
    for (int address; fgets(line, sizeof line, stdin);) {
        if (sscanf(line, "delete %d", &address) == 1)
            delete(address);
        else
            create();
    }
    cxip_curl_fini();
    return 0;
}
