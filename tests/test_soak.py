"""A very short soak, and proof that its judge can find fault."""

import re
import subprocess
import sys
from pathlib import Path

from slingshot.config import load_config
from slingshot.fabric import Fabric
from tests.soak.__main__ import report
from tests.soak.judge import find_faults
from tests.soak.rig import running_rig
from tests.soak.run import Outcome
from tests.soak.workload import Workload
from tests.support.waiting import wait_for


def test_a_short_soak_does_no_harm():
    command = sys.executable, "-m", "tests.soak", "--jobs", "200"
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = {what: int(n) for n, what in re.findall(r"(?m)^ +(\d+)  (.*)", result.stdout)}
    assert counts["job lifetimes"] == 200
    assert counts["wrong deletes"] == counts["leaked records"] == 0
    for what in "multicasts", "requeues", "cron cleanups", "restarts by SIGKILL":
        assert counts[what] > 0
    assert "Slurm's answers are generated" in result.stdout


def test_the_judge_notices_each_kind_of_planted_harm(public_dir, pki, capsys):
    with running_rig(public_dir, pki=pki) as rig:
        workload, vandal = Workload(rig), Fabric(load_config(rig.daemon.config))
        foreign = {"other-1": rig.sim.plant("other-1")}
        victim, ended, careless = runs = [workload.start(job) for job in (1, 2, 3)]

        def joining_step(run):
            step, joined = workload.launch(run)
            return [step] if joined else workload.end_step(run, step)

        def faults():
            return find_faults(workload.runs, foreign, rig.sim.requests(), rig.sim.jobs())

        steps = {run: wait_for(lambda run=run: joining_step(run), "a grant")[0] for run in runs}
        workload.end(ended)
        wait_for(lambda: ended.name not in rig.sim.jobs(), "the ended job's record to go")
        assert not any(faults().values())

        wait_for(lambda: not rig.daemon.status()["queued_releases"], "the releases to be sent")
        vandal.release_step(victim.name, str(steps[victim]))
        vandal.delete(victim.name)
        vandal.delete("other-1")
        wait_for(lambda: joining_step(victim), "a grant of a new record")
        rig.daemon.kill()
        rig.sim.plant(ended.name)
        workload.end_step(careless, steps[careless], killed=True)
        found = faults()

    assert found == {
        "wrong deletes": ["soak-1", "other-1"],
        "wrong step releases": [f"step {steps[victim]} of soak-1"],
        "changed tokens": ["soak-1"],
        "changed foreign records": ["other-1"],
        "leaked records": ["soak-2"],
        "leaked step addresses": [f"step {steps[careless]} of soak-3"],
    }
    assert report(Outcome({}, [(3, 30.0)], found)) == 1
    assert "2  wrong deletes: soak-1, other-1" in capsys.readouterr().out
