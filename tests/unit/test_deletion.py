import pytest

from slingshot.core.deletion import Claim, Fate, cannot_have_run, judge
from slingshot.model import Component, Job, RecordName

NOW = 10_000
NAME = RecordName("prod", 7)


def part(state, job=7, **fields):
    return Component(job, 7, 1000, state, 2)._replace(**fields)


def fate(*job, name=NAME, **facts):
    return judge(name, Job(job), now=NOW, grace=300, **facts).fate


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        *[
            ([part(state)], Fate.KEEP)
            for state in ("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED")
        ],
        *[([part(state)], Fate.KEEP) for state in ("RESIZING", "SIGNALING", "HIBERNATING", "?")],
        *[
            ([part(state)], Fate.DELETE)
            for state in ("PENDING", "REQUEUE_HOLD", "EXPEDITING", "CANCELLED")
        ],
        ([], Fate.DELETE),
        ([part("COMPLETING")], Fate.WATCH),
        ([part("COMPLETING", end_time=NOW - 299)], Fate.WATCH),
        ([part("COMPLETING", end_time=NOW + 9999)], Fate.WATCH),
        ([part("COMPLETING", end_time=NOW - 300)], Fate.DELETE),
        ([part("COMPLETED"), part("RUNNING", 8)], Fate.KEEP),
        ([part("COMPLETED"), part("NEW_STATE", 8)], Fate.KEEP),
        ([part("COMPLETING", end_time=1), part("COMPLETING", 8, end_time=NOW)], Fate.WATCH),
    ],
)
def test_verdict(job, expected):
    assert fate(*job) is expected


def test_earlier_run_goes_unless_slurms_own_plugin_may_be_using_its_record():
    running = part("RUNNING", restarts=1)
    assert fate(running) is Fate.DELETE
    assert fate(running, stock_may_use=True) is Fate.KEEP
    assert fate(running, name=RecordName("prod", 7, 1)) is Fate.KEEP
    assert fate(running, name=RecordName("prod", 7, 2)) is Fate.KEEP
    assert fate(part("COMPLETING", restarts=1), part("RUNNING", 8)) is Fate.KEEP


def test_earlier_jobs_record_goes():
    assert fate(part("RUNNING"), is_earlier_jobs=True) is Fate.DELETE


@pytest.mark.parametrize("claim", [claim for claim in Claim if claim is not Claim.OURS])
def test_only_what_is_ours_is_deleted(claim):
    assert fate(claim=claim) is fate(part("COMPLETED"), claim=claim) is Fate.KEEP


ORIGIN = 2**26


@pytest.mark.parametrize(
    ("number", "job", "issued", "is_strange"),
    [
        (7, [], range(1, 8), False),
        (7, [], range(1, 7), True),
        (7, [], range(8, 100), True),
        (7, [], range(1, 1), True),
        (7, [part("PENDING")], range(1, 8), True),
        (7, [part("PENDING", restarts=1)], range(1, 8), False),
        (7, [part("COMPLETED")], range(1, 2), False),  # ids have wrapped, or root chose it
        (2 * ORIGIN + 7, [], range(1, 100), True),
        (2 * ORIGIN + 7, [], range(5, 2 * ORIGIN + 8), False),
        (2 * ORIGIN + 8, [], range(5, 2 * ORIGIN + 8), True),
        (2 * ORIGIN + 4, [], range(5, 2 * ORIGIN + 8), True),
        (3 * ORIGIN + 9, [], range(5, 2 * ORIGIN + 8), False),
        (ORIGIN + 1, [], range(5, 2 * ORIGIN + 8), False),
    ],
)
def test_which_jobs_this_controller_cannot_have_run(number, job, issued, is_strange):
    assert cannot_have_run(number, Job(job), issued) is is_strange


@pytest.mark.parametrize("text", ["a.b-1", "a.b-4294967295", "a.b-7-r12"])
def test_canonical_name_is_ours(text):
    assert str(RecordName.parse(text, "a.b")) == text


@pytest.mark.parametrize(
    "text",
    [
        *("axb-7", "a.b2-7", "A.B-7", "a.b-7x", "7.pbs", "a.b-", "a.b-0", "a.b-07", "a.b--7"),
        *("a.b-4294967296", "a.b-\u0667", "a.b-7\n", "a.b-7-r0", "a.b-7-r01", "a.b-7-r", "a.b-7-8"),
    ],
)
def test_any_other_name_is_not(text):
    assert RecordName.parse(text, "a.b") is None
