"""`run` waits at a released daemon too, although that holds no request."""

import pytest

from tests.released.daemons import start_daemon
from tests.support.daemon import ADMIN
from tests.support.site import tasks_in

pytestmark = pytest.mark.slurm


def test_run_outlasts_a_full_pool_at_the_released_daemon(site, released_admin):
    site.start_sim(pool=4).plant("other-1")
    daemon, job = start_daemon(site, released_admin), site.allocate()
    command = *ADMIN, "run", "--hwcoll=require", "--", site.show_env
    process = site.cluster.popen(*command, env={"SLURM_JOB_ID": str(job)})
    assert "waiting up to 300 s for hardware collectives" in process.stderr.readline()
    daemon.wait_for_log("pool_full", times=3)
    site.sim.forget("other-1")
    assert tasks_in(process.stdout.read())[0]["FI_CXI_COLL_JOB_ID"] == f"prod-{job}"
    assert (process.stderr.read(), process.wait()) == ("", 0)
