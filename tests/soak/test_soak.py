"""A very short soak, and proof that its judge can find fault."""

import random
import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from slingshot.config import load_config
from slingshot.fabric import Fabric
from tests.soak import mishaps
from tests.soak.__main__ import report
from tests.soak.judge import (
    JUST_FORGOTTEN,
    UNCONFIRMED,
    Foreign,
    Given,
    Run,
    excuses_for_forgotten_tokens,
    find_faults,
    wrong_quotas,
)
from tests.soak.refusals import (
    DEADLINE,
    FM_DOWN,
    FM_FLAKY,
    LASTING,
    NAME_TAKEN,
    NEWCOMER,
    PAUSED,
    SLURM_SLOW,
    STALLED,
    Refusal,
    Spell,
    Spells,
    circumstances,
    judge_refusals,
    taken,
)
from tests.soak.run import Outcome
from tests.soak.target import Target
from tests.soak.waits import Launch, judge_waits
from tests.soak.workload import Workload
from tests.support.freezing import stopped
from tests.support.rig import Rig
from tests.support.waiting import wait_for


@pytest.mark.timeout(600)
def test_a_short_soak_does_no_harm():
    # Few at once: other tests share the processors, and the simulator must still keep up.
    command = sys.executable, "-m", "tests.soak", "--jobs", "200", "--at-once", "10", "--patient"
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = {what: int(n) for n, what in re.findall(r"(?m)^ +(\d+)  (.*)", result.stdout)}
    assert counts["job lifetimes"] == 200
    assert counts["wrong deletes"] == counts["leaked records"] == counts["unjust refusals"] == 0
    # Or a daemon that swamped the simulator would be excused for the stall that it had caused.
    swamped = sum(counts.get(f"refusals because {why}", 0) for why in (STALLED, LASTING))
    assert counts["steps granted"] > 5 * swamped, result.stdout
    for what in (
        *("multicasts", "requeues", "cron cleanups", "bursts of concurrent steps"),
        *mishaps.OUTSIDE,
        *mishaps.RESTARTS,
        "ledgers lost or damaged",
        "waits that outlasted paused",
        *(f"refusals because {why}" for why in (NAME_TAKEN, NEWCOMER)),
    ):
        assert counts[what] > 0
    assert "Slurm's answers are generated" in result.stdout


def test_the_judge_notices_each_kind_of_planted_harm(pki, capsys, monkeypatch):
    # Or the vandal might send a slow request twice.
    monkeypatch.setattr("slingshot.fabric.connections._MIN_PATIENCE_SECONDS", 60)
    with Target(pki=pki) as target:
        workload = Workload(target, patient=True)
        vandal = Fabric(replace(load_config(target.daemon.config), fm_timeout=60))
        foreign = [Foreign(target.sim.plant("other-1"))]
        victim, ended, careless = runs = [workload.start(job) for job in (1, 2, 3)]

        def faults():
            return find_faults(workload.runs, foreign, target.sim.requests(), target.sim.jobs())

        steps = {run: workload.launch_until_it_joins(run) for run in runs}
        workload.end(ended)
        wait_for(lambda: ended.name not in target.sim.jobs(), "the ended job's record to go")
        assert not any(faults().values())

        wait_for(lambda: not target.daemon.status()["queued_releases"], "the releases to be sent")
        vandal.release_step(victim.name, str(steps[victim]))
        vandal.delete(victim.name)
        vandal.delete("other-1")
        workload.launch_until_it_joins(victim)
        target.daemon.kill()
        target.sim.plant(ended.name)
        workload.end_step(careless, steps[careless], killed=True)
        found = faults()

    assert {what: cases for what, cases in found.items() if cases} == {
        "wrong deletes": ["soak-1", "other-1"],
        "wrong step releases": [f"step {steps[victim]} of soak-1"],
        "changed tokens": ["soak-1"],
        "changed foreign records": ["other-1"],
        "leaked records": ["soak-2"],
        "leaked step addresses": [f"step {steps[careless]} of soak-3"],
    }
    assert report(Outcome({}, [(3, 30.0)], found)) == 1
    assert "2  wrong deletes: soak-1, other-1" in capsys.readouterr().out


def harm_done(workload):
    sim = workload.target.sim
    faults = find_faults(workload.runs, workload.foreign, sim.requests(), sim.jobs())
    faults["grants by a newcomer"] = workload.intrusions
    return {what for what, cases in faults.items() if cases}


_BLIND_TO_REUSE = "ledger.Entry.is_for = lambda *_: True"
_BLIND_TO_STRANGERS = "deletion.cannot_have_run = lambda *_: False"
_NEVER_SAVES = "ledger.Ledger.save = lambda _: True"


@pytest.mark.parametrize(
    ("mishap", "defect", "harm"),
    [
        (mishaps.reused_ids, _BLIND_TO_REUSE, {"shared tokens"}),
        (
            partial(mishaps.reused_ids, down=mishaps.stopped_by_sigkill),
            _NEVER_SAVES,
            {"shared tokens"},
        ),
        (mishaps.forgotten_records, "grant.FRESH_SECONDS = 60", {"forgotten tokens given out"}),
        (mishaps.namesake, _BLIND_TO_STRANGERS, {"wrong deletes", "changed foreign records"}),
        (mishaps.newcomer, _BLIND_TO_STRANGERS, {"wrong deletes", "grants by a newcomer"}),
    ],
    ids=["reused ids", "no ledger on disk", "no confirmation", "namesake", "newcomer"],
)
def test_a_daemon_that_trusts_a_name_or_an_old_lease_is_caught(pki, mishap, defect, harm):
    defect = f"from slingshot.core import deletion, grant, ledger; {defect}"
    with Target(pki=pki, defect=defect) as target:
        workload, dice = Workload(target), random.Random(5)
        wait_for(lambda: mishap(workload, dice) or harm <= harm_done(workload), str(harm), 60)


def sent(method, at, status=200):
    body = {"jobID": "soak-1"} if method == "POST" else {"jobSteps": {"0": None}}
    path = "/fabric/collectives/jobs" + ("" if method == "POST" else "/soak-1")
    return {"method": method, "path": path, "time": at, "status": status, "body": body}


def harm_in(runs, requests=(), foreign=()):
    return {what for what, cases in find_faults(runs, foreign, requests, {}).items() if cases}


@pytest.mark.parametrize(
    ("requests", "token", "harm"),
    [
        ([sent("PATCH", 11), sent("DELETE", 12), sent("POST", 13)], "new", set()),
        ([sent("POST", 11, 409), sent("DELETE", 12), sent("POST", 13)], "new", set()),
        ([sent("DELETE", 9), sent("POST", 13)], "new", {"wrong deletes"}),
        ([sent("DELETE", 11), sent("POST", 12), sent("DELETE", 13)], "new", {"wrong deletes"}),
        ([sent("DELETE", 11), sent("POST", 12), sent("PATCH", 13)], "new", {"wrong step releases"}),
        ([], "old", {"shared tokens"}),
        ([sent("DELETE", 15)], "old", {"shared tokens", "wrong deletes"}),
    ],
)
def test_only_the_earlier_jobs_record_may_go_when_an_id_comes_again(requests, token, harm):
    earlier = Run(1, ended_at=10, steps_ended_at=[10], granted=[Given(0, 1, 2, "soak-1", "old", 4)])
    later = Run(1, started_at=10, ended_at=20, steps_ended_at=[20])
    later.granted.append(Given(0, 10, 14, "soak-1", token, 4))
    assert harm_in([earlier, later], [sent("POST", 1.5), *requests]) == harm


@pytest.mark.parametrize(
    ("requests", "token", "harm"),
    [
        ([sent("POST", 11), sent("PATCH", 16), sent("DELETE", 21)], "ours", set()),
        ([sent("DELETE", 9)], "ours", {"wrong deletes"}),
        ([sent("PATCH", 9)], "ours", {"wrong step releases"}),
        ([], "theirs", {"foreign tokens given out"}),
    ],
)
def test_a_name_is_a_namesakes_until_its_record_leaves(requests, token, harm):
    record = {"jobID": "soak-1", "sessionToken": "theirs"}
    run = Run(1, ended_at=20, steps_ended_at=[15], granted=[Given(0, 11, 12, "soak-1", token, 4)])
    assert harm_in([run], requests, [Foreign(record, 10, record)]) == harm


@pytest.mark.parametrize(
    ("asked_at", "answered_at", "replaced_at", "excuse"),
    [
        (11.9, 11.91, 20, JUST_FORGOTTEN),
        (12.1, 12.4, 20, UNCONFIRMED),
        (12.1, 12.3, 20, None),
        (11.9, 12.4, 11, None),
    ],
)
def test_a_forgotten_token_is_excused_only_briefly(asked_at, answered_at, replaced_at, excuse):
    run = Run(1, ended_at=30, forgotten={"dead": (10, 10)})
    run.granted.append(Given(0, asked_at, answered_at, "soak-1", "dead", 4))
    run.granted.append(Given(1, replaced_at, replaced_at, "soak-1", "new", 4))
    assert excuses_for_forgotten_tokens([run]) == ({excuse: 1} if excuse else {})
    assert harm_in([run]) == (set() if excuse else {"forgotten tokens given out"})


@pytest.mark.parametrize(
    ("status", "code", "spell", "excuse"),
    [
        ("unavailable", "namesake", taken("soak-1"), NAME_TAKEN),
        ("unavailable", "namesake", NEWCOMER, NEWCOMER),
        ("unavailable", "namesake", taken("soak-2"), None),
        ("unavailable", "namesake", FM_DOWN, None),
        ("refused", "namesake", taken("soak-1"), None),
        ("unavailable", "too_slow", taken("soak-1"), None),
        ("unavailable", "too_slow", NEWCOMER, None),
    ],
)
def test_a_namesake_excuses_only_its_own_refusal(status, code, spell, excuse):
    refusal = Refusal("soak-1", 0, 10, 10.1, "no", code, status=status)
    excuses, unjust = judge_refusals([refusal], [Spell(spell, 9, 14)], [])
    assert (excuses, len(unjust)) == (({excuse: 1}, 0) if excuse else ({}, 1))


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


def test_a_daemon_that_calls_a_pause_final_is_caught_failing_steps_that_could_wait(pki):
    defect = "from slingshot import errors; errors.is_passing = lambda _: False"
    with Target(pki=pki, defect=defect) as target:
        mishaps.pause(workload := Workload(target, patient=True), random.Random(5))
        _, faults = judge_waits(workload.launches, workload.spells, target.sim.requests())
    assert "new firmware" in faults["steps that failed though they could wait"][0]


@pytest.mark.parametrize(
    ("ended", "code", "spells", "faults"),
    [
        (73, "fm_error", [Spell(FM_DOWN, 9, 71)], ""),
        (73, "fm_error", [Spell(FM_DOWN, 9, 69)], "failed"),
        (13, "fm_error", [Spell(FM_DOWN, 9, 80)], "failed"),
        (70, "paused", [Spell(PAUSED, 9, 71)], ""),
        (70, "fm_error", [Spell(PAUSED, 9, 71)], "failed"),
        (11, "namesake", [Spell(NEWCOMER, 9, 12)], ""),
        (40, None, [Spell(FM_DOWN, 9, 30)], ""),
        (50, None, [Spell(FM_DOWN, 9, 30), Spell(STALLED, 40, 41)], ""),
        (50, None, [Spell(FM_DOWN, 9, 30), Spell(PAUSED, 60)], "kept"),
        (73, "fm_error", [Spell(FM_DOWN, 50, 80), Spell(PAUSED, 9, 30)], "kept"),
    ],
)
def test_trouble_that_ended_within_a_wait_excuses_nothing(ended, code, spells, faults):
    refusal = code and Refusal("soak-1", 0, 10, ended, "no", code, "require")
    _, found = judge_waits([Launch("soak-1", 0, 10, ended, 60, "busy", refusal)], spells, [])
    assert [bool(cases) for cases in found.values()] == [faults == "failed", faults == "kept"]


def test_a_daemon_that_takes_every_quota_for_1_is_caught(pki):
    defect = (
        "from slingshot.core import grant, shares; make = grant.make_grant; "
        "grant.make_grant = lambda *given: make(*given[:4], 1); "
        "shares.Shares.uncovered = lambda _, reservations: len(reservations)"
    )
    with Target(pki=pki, defect=defect) as target:
        workload, dice = Workload(target, patient=True), random.Random(5)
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


def test_an_unjust_refusal_is_shown_with_what_went_on_around_it():
    refusals = [Refusal("soak-1", 0, 10, 13, "no"), Refusal("soak-1", 1, 20, 21, "no")]
    requests = [sent("GET", 1), sent("POST", 10.5, None)]
    lines = circumstances(refusals, [Spell(FM_DOWN, 19, 22)], [Spell("a mishap", 9, 11)], requests)
    assert [line.strip() for line in lines][1:] == [
        "-1.00  a mishap, for 2.00 s",
        "+0.50  POST /fabric/collectives/jobs: no reply",
        "+3.00  refused",
    ]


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
