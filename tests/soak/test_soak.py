"""A very short soak, and proof that its judge can find fault."""

import random
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from slingshot.config import load_config
from slingshot.fabric import Fabric
from tests.soak import mishaps
from tests.soak.__main__ import report
from tests.soak.judge import find_faults, wrong_quotas
from tests.soak.refusals import (
    DEADLINE,
    FM_DOWN,
    FM_FLAKY,
    LASTING,
    SLURM_SLOW,
    STALLED,
    Refusal,
    Spell,
    Spells,
    judge_refusals,
)
from tests.soak.run import Outcome
from tests.soak.target import Target
from tests.soak.workload import Workload
from tests.support.freezing import stopped
from tests.support.rig import Rig
from tests.support.waiting import wait_for


def test_a_short_soak_does_no_harm():
    # Few at once: other tests share the processors, and the simulator must still keep up.
    command = sys.executable, "-m", "tests.soak", "--jobs", "200", "--at-once", "10"
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = {what: int(n) for n, what in re.findall(r"(?m)^ +(\d+)  (.*)", result.stdout)}
    assert counts["job lifetimes"] == 200
    assert counts["wrong deletes"] == counts["leaked records"] == counts["unjust refusals"] == 0
    # Or a daemon that swamped the simulator would be excused for the stall that it had caused.
    swamped = sum(counts.get(f"refusals because {why}", 0) for why in (STALLED, LASTING))
    assert counts["steps granted"] > 5 * swamped, result.stdout
    for what in (
        *("multicasts", "requeues", "cron cleanups", "restarts by SIGKILL"),
        *("bursts of concurrent steps", "spells of hung records", "spells of slow Slurm"),
        *("reloads with other quotas", "spells of a tight pool_share"),
    ):
        assert counts[what] > 0
    assert "Slurm's answers are generated" in result.stdout


def test_the_judge_notices_each_kind_of_planted_harm(pki, capsys):
    with Target(pki=pki) as target:
        workload, vandal = Workload(target), Fabric(load_config(target.daemon.config))
        foreign = {"other-1": target.sim.plant("other-1")}
        victim, ended, careless = runs = [workload.start(job) for job in (1, 2, 3)]

        def joining_step(run):
            step, joined = workload.launch(run)
            return [step] if joined else workload.end_step(run, step)

        def faults():
            return find_faults(workload.runs, foreign, target.sim.requests(), target.sim.jobs())

        steps = {run: wait_for(lambda run=run: joining_step(run), "a grant")[0] for run in runs}
        workload.end(ended)
        wait_for(lambda: ended.name not in target.sim.jobs(), "the ended job's record to go")
        assert not any(faults().values())

        wait_for(lambda: not target.daemon.status()["queued_releases"], "the releases to be sent")
        vandal.release_step(victim.name, str(steps[victim]))
        vandal.delete(victim.name)
        vandal.delete("other-1")
        wait_for(lambda: joining_step(victim), "a grant of a new record")
        target.daemon.kill()
        target.sim.plant(ended.name)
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


@pytest.mark.parametrize(
    ("mishap", "defect"),
    [
        (mishaps.one_failure, "deadline.Deadline.pause = lambda *_: False"),
        (mishaps.slow_slurm, "coalescing.MAX_QUERIES = 1"),
    ],
    ids=["no retries", "one Slurm query at a time"],
)
def test_a_daemon_with_a_defect_is_caught_refusing_unjustly(pki, capsys, mishap, defect):
    defect = f"from slingshot.concurrency import coalescing, deadline; {defect}"
    with Target(pki=pki, defect=defect) as target:
        workload, dice = Workload(target), random.Random(5)
        wait_for(lambda: mishap(workload, dice) or workload.refusals, "a refusal", 60)
        excuses, unjust = judge_refusals(workload.refusals, workload.spells, target.sim.requests())

    assert not excuses
    assert report(Outcome({}, [(2, 30.0)], {"unjust refusals": unjust})) == 1
    assert "  unjust refusals: step 0 of soak-" in capsys.readouterr().out


def test_a_daemon_that_takes_every_quota_for_1_is_caught(pki):
    defect = (
        "from slingshot.core import grants, shares; make = grants.make_grant; "
        "grants.make_grant = lambda *given: make(*given[:4], 1); "
        "shares.Shares.uncovered = lambda _, reservations: len(reservations)"
    )
    with Target(pki=pki, defect=defect) as target:
        workload, dice = Workload(target), random.Random(5)
        wait_for(lambda: mishaps.tight_share(workload, dice) or workload.overdrafts, "an overdraft")
        assert wrong_quotas(workload.runs, target.sim.requests())


def test_a_simulator_that_gets_no_processor_counts_as_a_stall(pki):
    spells = Spells()
    with Rig(pki=pki) as rig:
        sim = rig.simulator()
        with spells.watching_for_stalls(sim), stopped(sim.pid):
            asked_at = time.monotonic()
            time.sleep(DEADLINE)  # the stall itself, not a wait for anything
            refusal = Refusal("soak-1", 0, asked_at, time.monotonic(), "no")
    assert judge_refusals([refusal], spells, []) == ({STALLED: 1}, [])


@pytest.mark.parametrize(
    ("answered_at", "spells", "is_just"),
    [
        (10.1, [Spell(FM_DOWN, 9, 10.05)], True),
        (13, [Spell(FM_DOWN, 9, 9.9)], False),
        (13, [Spell("soak-1", 9, 14)], True),
        (13, [Spell("soak-2", 9, 14)], False),
        (13, [Spell(FM_FLAKY, 9, 14)], True),
        (10.1, [Spell(FM_FLAKY, 9, 14)], False),
        (13, [Spell(SLURM_SLOW, 9, 14)], False),
        (13, [Spell(SLURM_SLOW, 9, 14), Spell(STALLED, 11, 11.5)], True),
        (13, [Spell(STALLED, 11, 11.5)], False),
        (13, [Spell(STALLED, 11, 12)], True),
        (11.5, [Spell(STALLED, 9, 14)], False),
    ],
)
def test_an_excuse_must_fit_the_refusal(answered_at, spells, is_just):
    excuses, unjust = judge_refusals([Refusal("soak-1", 0, 10, answered_at, "no")], spells, [])
    assert (excuses.total(), len(unjust)) == (is_just, not is_just)


@pytest.mark.parametrize(
    ("mode", "reason", "spells", "is_just"),
    [
        ("auto", "the fabric manager timed out", [Spell(STALLED, 7, 14)], True),
        ("auto", "the fabric manager timed out", [Spell(FM_DOWN, 8, 9), Spell(FM_FLAKY, 9)], True),
        ("auto", "the fabric manager timed out", [Spell(FM_FLAKY, 9.1)], False),
        ("auto", "the fabric manager timed out", [Spell(FM_DOWN, 2, 8.5)], False),
        ("auto", "Slurm timed out", [Spell(FM_FLAKY, 7)], False),
        ("require", "the fabric manager timed out", [Spell(FM_FLAKY, 7)], False),
    ],
)
def test_only_a_lasting_outage_excuses_a_quick_refusal(mode, reason, spells, is_just):
    refusal = Refusal("soak-1", 0, 10, 10.1, reason, mode=mode)
    excuses, unjust = judge_refusals([refusal], spells, [])
    assert (excuses[LASTING], len(unjust)) == (is_just, not is_just)
