"""Slurm's own plugin gives the VNIs while ours gives the collectives."""

import pytest

from slingshot.model import VARIABLES
from tests.support.site import reasons_in
from tests.support.stock import vni_and_grant
from tests.support.waiting import wait_for


@pytest.mark.parametrize("stepmgr", [False, True], ids=["plain", "stepmgr"])
def test_a_step_gets_a_vni_and_a_token(make_stock_site, stepmgr):
    site = make_stock_site(stepmgr=stepmgr)
    daemon = site.start_daemon(cleanup_period=3600)
    job = site.allocate("-N4", user="nobody")
    name = f"prod-{job}"

    result = site.step(job, user="nobody")
    _, grant = vni_and_grant(result.stdout)
    assert (grant.keys(), reasons_in(result)) == (set(VARIABLES), [])
    assert grant["FI_CXI_COLL_MCAST_TOKEN"] == site.sim.jobs()[name]["sessionToken"]

    off = site.step(job, "--hwcoll=off", site.show_env, user="nobody")
    assert vni_and_grant(off.stdout)[1] == {}

    part = "-N2", site.show_env
    both = site.run("srun", f"--jobid={job}", *part, ":", *part, user="nobody")
    assert vni_and_grant(both.stdout, tasks=4)[1]["FI_CXI_COLL_JOB_ID"] == name

    site.step(job, site.join, user="nobody")
    wait_for(lambda: not site.held_steps(job), "the step's address to be free")
    assert site.cluster.open_vnis() == []
    site.run("scancel", job)
    site.wait_until_tidy()

    # Without the daemon a step loses its collectives, but not its network.
    daemon.stop()
    result = site.step(site.allocate())
    assert (vni_and_grant(result.stdout)[1], len(reasons_in(result))) == ({}, 1)
