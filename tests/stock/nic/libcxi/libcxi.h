/* Just enough declarations for switch/hpe_slingshot to compile. The layout is not a real NIC's. */
#ifndef PRETEND_LIBCXI_H
#define PRETEND_LIBCXI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CXI_RSRC_TYPE_PTE,
    CXI_RSRC_TYPE_TXQ,
    CXI_RSRC_TYPE_TGQ,
    CXI_RSRC_TYPE_EQ,
    CXI_RSRC_TYPE_CT,
    CXI_RSRC_TYPE_LE,
    CXI_RSRC_TYPE_TLE,
    CXI_RSRC_TYPE_AC,
    RESOURCE_KINDS
};
enum { CXI_TC_DEDICATED_ACCESS, CXI_TC_LOW_LATENCY, CXI_TC_BULK_DATA, CXI_TC_BEST_EFFORT };
enum { CXI_SVC_MEMBER_IGNORE, CXI_SVC_MEMBER_UID };

static const char *const cxi_rsrc_type_strs[RESOURCE_KINDS] = {"pte", "txq", "tgq", "eq",
                                                               "ct",  "le",  "tle", "ac"};

struct cxi_limits {
    uint16_t max, res;
};

struct cxi_svc_desc {
    bool restricted_members, restricted_vnis, restricted_tcs, resource_limits, is_system_svc;
    bool tcs[4];
    int svc_id, num_vld_vnis;
    uint16_t vnis[4];
    struct {
        int type;
        struct {
            uint32_t uid;
        } svc_member;
    } members[2];
    union {
        struct {
            struct cxi_limits ptes, txqs, tgqs, eqs, cts, les, tles, acs;
        };
        struct cxi_limits type[RESOURCE_KINDS];
    } limits;
};

struct cxi_svc_fail_info {
    uint16_t rsrc_avail[RESOURCE_KINDS];
    bool no_le_pools, no_tle_pools, no_cntr_pools;
};

struct cxil_devinfo {
    char device_name[14], driver_name[14], fru_description[16];
    unsigned dev_id, nic_addr, pid_bits, pid_count, pid_granule, min_free_shift, rdzv_get_idx;
    unsigned vendor_id, device_id, device_rev, device_proto, device_platform, pct_eq, is_vf;
    uint16_t num_ptes, num_txqs, num_tgqs, num_eqs, num_cts, num_acs, num_tles, num_les;
    uint16_t pci_domain, pci_bus, pci_device, pci_function, link_state;
    size_t link_mtu, link_speed;
    int uc_nic;
};

struct cxil_dev {
    struct cxil_devinfo info;
};

struct cxil_device_list {
    int count;
    struct cxil_devinfo info[];
};

struct cxil_svc_list {
    int count;
    struct cxi_svc_desc descs[];
};

int cxil_get_device_list(struct cxil_device_list **list);
int cxil_open_device(uint32_t id, struct cxil_dev **device);
int cxil_get_svc_list(struct cxil_dev *device, struct cxil_svc_list **list);
int cxil_alloc_svc(struct cxil_dev *device, struct cxi_svc_desc *service,
                   struct cxi_svc_fail_info *failure);
int cxil_destroy_svc(struct cxil_dev *device, unsigned id);

#endif
