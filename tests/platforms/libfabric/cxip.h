/*
 * Stands in for the header of libfabric's cxi provider, which needs the NIC's libraries. It has
 * only the members that the provider's multicast client reads or writes.
 */
#pragma once

#include <json-c/json.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "declarations.inc" /* the test takes these from libfabric's source */

#define TRACE_JOIN(...) (void)0
#define CXIP_COLL_TRACE(...) (void)0
#define _CXIP_INFO(...) (void)0
#define _CXIP_WARN(area, ...) fprintf(stderr, __VA_ARGS__)
#define fi_strerror strerror

/* No fault is injected, and the test's own limit is the only one on time. */
#define cxip_trap_search(...) false
#define _tsexp(deadline) false

struct cxip_addr {
    uint32_t nic;
};

/* Here a member's address is that of its NIC. */
#define cxip_av_lookup_addr(table, member, found) ((found)->nic = (member), 0)

struct cxip_av_set {
    fi_addr_t *fi_addr_ary;
    int fi_addr_cnt;
};

struct cxip_ep_obj {
    struct {
        int vni;
    } auth_key;
};

struct cxip_join_state {
    struct cxip_av_set *av_set_obj;
    struct cxip_ep_obj *ep_obj;
    struct {
        int mcast_addr, hwroot_idx;
        bool valid;
    } bcast_data;
    bool finished_mcast, is_mcast;
    int prov_errno;
};

struct cxip_coll_mc {
    int mcast_addr, close_state;
    bool has_error;
};
