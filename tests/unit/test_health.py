"""`status` and `doctor` judge a daemon's sweeps alike."""

import pytest

from slingshot.admin.doctor.daemons import sweep_finding
from slingshot.config import Address
from slingshot.protocol.health import Answer, health_of


@pytest.mark.parametrize(
    ("period", "uptime", "age", "error", "state", "finding"),
    [
        (30, 1000, 90, None, "ok", "ok"),
        (30, 1000, 91, None, "impaired", "failure"),
        (30, 1000, 120, None, "impaired", "failure"),
        (0.1, 1000, 5, None, "ok", "ok"),
        (0.1, 1000, 6, None, "impaired", "failure"),
        (30, 1000, 10, "HTTP 500", "impaired", "failure"),
        (30, 10, None, None, "ok", "skipped"),
        (30, 120, None, None, "impaired", "failure"),
    ],
)
def test_status_and_doctor_agree(period, uptime, age, error, state, finding):
    now, server = 5000, Address("host", 1)
    document = {"now": now, "started": now - uptime, "cleanup_period": period, "version": "1"}
    document |= {"cluster": "prod", "disabled": None, "stock_plugin_active": False}
    document |= {"fm_error": None, "queued_releases": 0}
    document["sweep"] = {"last_good": age and now - age, "error": error}
    assert health_of(Answer(server, document)).state == state
    assert sweep_finding(server, document).status == finding
