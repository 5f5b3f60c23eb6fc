"""The parts of `release` that need no cluster."""

import pytest

from slingshot.admin.release import ManualRelease, parse_record
from slingshot.config import load_config
from slingshot.errors import SlurmError
from tests.support.core import MemorySlurm
from tests.support.daemon import admin, write_config


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["7", "--all"],
        ["7.pbs"],
        ["prod-7x"],
        ["0"],
        [""],
        ["--record", " "],
        ["--record", "7", "7"],
    ],
)
def test_an_unclear_target_is_a_usage_error(arguments):
    assert admin("release", "--force", *arguments).returncode == 2


@pytest.mark.parametrize(
    ("job", "action", "code"),
    [
        ({"state": "COMPLETING", "end_time": None}, "refuse", "completing"),
        ({"state": "COMPLETING", "end_time": 1}, "delete", "stuck"),
        ({"state": "NEW_IN_SLURM"}, "refuse", "unknown"),
        ({"state": "PENDING", "restarts": 1}, "delete", "requeued"),
        ({"state": "RUNNING", "restarts": 1}, "delete", "superseded"),
    ],
)
def test_the_sweeps_rules_decide(make_sim, tmp_path, job, action, code):
    sim = make_sim()
    sim.plant_many(["prod-7", "prod-7-r1"])
    config = load_config(write_config(tmp_path / "slingshot.conf", sim.settings()))
    slurm = MemorySlurm()  # a real cluster leaves these states too quickly for a test
    slurm.set(7, **job)
    slurm.after_query = lambda: sim.requests() or pytest.fail("Slurm was asked before the FM")
    _, (decision,) = ManualRelease(config, slurm, force=False).plan("prod-7", str)
    assert (decision.name, decision.action, decision.code) == ("prod-7", action, code)


@pytest.mark.parametrize("force", [False, True])
def test_a_bare_job_id_while_slurm_is_down(make_sim, tmp_path, force):
    sim, slurm = make_sim(), MemorySlurm()
    sim.plant_many(["7", "prod-7"])
    config = load_config(write_config(tmp_path / "slingshot.conf", sim.settings()))
    slurm.down = True
    plan = ManualRelease(config, slurm, force=force).plan
    if force:
        (decision,) = plan(parse_record("7"), str)[1]
        assert (decision.name, decision.action) == ("7", "delete")
    else:
        with pytest.raises(SlurmError, match="deleted nothing"):
            plan(parse_record("7"), str)
