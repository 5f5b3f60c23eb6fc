/* A pretend NIC that accepts every service. It appends "open ID VNI" and "close ID" lines to the
 * file that PRETEND_NIC_LOG names. Slurm frees what these functions return. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "libcxi/libcxi.h"

enum { PLENTY = 2048 };

static const struct cxil_devinfo nic = {
    .device_name = "cxi0",
    .num_ptes = PLENTY,
    .num_txqs = PLENTY,
    .num_tgqs = PLENTY,
    .num_eqs = PLENTY,
    .num_cts = PLENTY,
    .num_acs = PLENTY,
    .num_tles = PLENTY,
    .num_les = PLENTY,
};

static FILE *open_log(void)
{
    const char *path = getenv("PRETEND_NIC_LOG");
    return path ? fopen(path, "ae") : NULL;
}

int cxil_get_device_list(struct cxil_device_list **list)
{
    if (!(*list = malloc(sizeof(**list) + sizeof(nic))))
        return -ENOMEM;
    (*list)->count = 1;
    (*list)->info[0] = nic;
    return 0;
}

int cxil_open_device(uint32_t id, struct cxil_dev **device)
{
    if (!(*device = malloc(sizeof(**device))))
        return -ENOMEM;
    (*device)->info = nic;
    return 0;
}

int cxil_get_svc_list(struct cxil_dev *device, struct cxil_svc_list **list)
{
    return (*list = calloc(1, sizeof(**list))) ? 0 : -ENOMEM;
}

int cxil_alloc_svc(struct cxil_dev *device, struct cxi_svc_desc *service,
                   struct cxi_svc_fail_info *failure)
{
    /* Each step has a slurmstepd of its own on each node. */
    int id = getpid();
    FILE *log = open_log();
    if (log) {
        fprintf(log, "open %d %u\n", id, service->vnis[0]);
        fclose(log);
    }
    return id;
}

int cxil_destroy_svc(struct cxil_dev *device, unsigned id)
{
    FILE *log = open_log();
    if (log) {
        fprintf(log, "close %u\n", id);
        fclose(log);
    }
    return 0;
}
