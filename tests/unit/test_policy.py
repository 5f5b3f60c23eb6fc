import pytest

from slingshot.core.policy import Fate, judge
from slingshot.model import Component, Job, Record, RecordName

NOW = 10_000
NAME = RecordName("prod", 7)


def part(state, job=7, **fields):
    return Component(job, 7, 1000, state, 2)._replace(**fields)


def fate(*job, name=NAME, listed=(), record=None):
    return judge(name, Job(job), now=NOW, grace=300, listed=listed, record=record).fate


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


def test_earlier_run_goes_only_when_replaced_and_empty():
    running, present = part("RUNNING", restarts=1), RecordName("prod", 7, 1)
    empty, busy = Record("prod-7", 4, "t", {"0": []}), Record("prod-7", 4, "t", {"0": [1]})
    assert fate(running, listed={present}, record=empty) is Fate.DELETE
    assert fate(running, listed={present}, record=busy) is Fate.KEEP
    assert fate(running, listed={present}, record=None) is Fate.KEEP
    assert fate(running, listed={NAME}, record=empty) is Fate.KEEP
    assert fate(running._replace(licences=1)) is Fate.DELETE
    assert fate(running._replace(licences=1), name=present) is Fate.KEEP
    assert fate(running, name=present, listed={present}, record=empty) is Fate.KEEP
    assert fate(running, name=RecordName("prod", 7, 2), listed={present}, record=empty) is Fate.KEEP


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
