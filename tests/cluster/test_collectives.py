"""The public class's six hooks, on real Slurm."""

import threading

import pytest

import slingshot
from slingshot import Collectives
from tests.support.waiting import wait_for


@pytest.mark.slurm
def test_six_hooks_on_real_slurm(site, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    job = site.allocate()
    with Collectives(slingshot.load_config(site.config())) as hooks:
        assert hooks.step_environment(hooks.setup_step(job, 0, uid=0, nodes=1)) == {}
        grant = hooks.setup_step(job, 1, uid=0, nodes=2, timeout=30)
        assert grant.token not in repr(grant)
        site.run(site.join, env=hooks.step_environment(grant))
        assert site.held_steps(job) == {"1"}
        hooks.release_step(grant.name, grant.step, uid=0)
        wait_for(lambda: not site.held_steps(job), "the release")
        hooks.release_job(job)
        site.run("scancel", job)
        hooks.release_job(job)
        site.wait_until_tidy()
    assert not [thread for thread in threading.enumerate() if thread.name == "cleanup"]
