"""What `doctor` says of licences: their hold in an outage, and preemption."""

from collections import Counter

import pytest

from slingshot.admin.doctor.hold import judge_hold
from slingshot.admin.doctor.pool import preemption_findings
from slingshot.slurm.conf import show_config
from slingshot.slurm.reservation import OUTAGE, PAUSE, Reservations

ALL = Counter(hwcoll=2)
UP = {"now": 1000, "started": 0, "cleanup_period": 30, "fm_error": None}
DOWN = UP | {"fm_error": "HTTP 503"}


@pytest.mark.parametrize(
    ("documents", "found", "remedy"),
    [
        ([DOWN], (ALL, {OUTAGE: ALL}, {}), "mend the fabric manager"),
        ([], (ALL, {OUTAGE: ALL}, {}), "cleanup"),
        ([DOWN], (ALL, {}, {}), "log says why"),
        ([DOWN], (ALL, {}, {"class": ALL}), "out of class"),
        ([DOWN | {"started": 990}], (ALL, {}, {}), None),
        ([DOWN, UP], (ALL, {}, {}), None),
        ([DOWN], (ALL, {PAUSE: ALL}, {}), None),
        ([DOWN], (Counter(), {}, {}), None),
    ],
)
def test_a_hold_is_reported_and_so_is_the_lack_of_one(documents, found, remedy):
    finding = judge_hold(documents, Reservations(*found))
    assert finding.status == ("warning" if remedy else "ok")
    assert not remedy or remedy in finding.remedy


@pytest.mark.parametrize(
    ("kind", "parameters", "statuses"),
    [
        ("preempt/qos", "(null)", ["warning"]),
        ("preempt/qos", None, ["info"]),  # 22.05
        ("preempt/qos", "youngest_first,Reclaim_Licenses", []),
        ("preempt/none", None, []),
        ("(null)", "(null)", []),
    ],
)
def test_preemption_should_reclaim_licences(monkeypatch, kind, parameters, statuses):
    shown = f"PreemptType = {kind}\n" + (f"PreemptParameters = {parameters}" if parameters else "")
    monkeypatch.setattr("slingshot.slurm.conf.run_slurm", lambda *_: shown)
    findings = list(preemption_findings(show_config()))
    assert [finding.status for finding in findings] == statuses
    assert all("PreemptParameters=reclaim_licenses" in finding.remedy for finding in findings)
