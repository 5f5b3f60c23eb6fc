"""The process that stands between a private cluster's daemons and their owner."""

import time
from pathlib import Path

from slingshot.sandbox.processes import Daemons
from tests.support.freezing import stopped
from tests.support.waiting import wait_for


def status(pid, field):
    rows = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return next(row[1] for row in rows if row[0] == f"{field}:")


def test_a_keeper_that_was_suspended_keeps_its_daemons(tmp_path):
    daemons = Daemons([["sleep", "600"]], tmp_path / "log")
    (daemon,) = daemons.pids
    keeper = int(status(daemon, "PPid"))
    try:
        wait_for(lambda: status(keeper, "State") == "S", "the keeper to wait")
        with stopped(keeper):
            time.sleep(0.3)  # at least one of its periods must pass
        waits = int(status(keeper, "voluntary_ctxt_switches"))
        wait_for(lambda: int(status(keeper, "voluntary_ctxt_switches")) > waits + 1, "two turns")
        assert status(daemon, "PPid") == str(keeper)
    finally:
        daemons.stop()
    assert not Path(f"/proc/{daemon}").exists()
