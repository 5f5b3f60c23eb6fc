"""What the history adds to a grant from a lease, and to the daemon's memory.

The baseline is the same daemon with its history never started, so that no event is queued or
written. `history_days=0` would be too kind a baseline: that still records events in memory. The
verdict is on the mean as well as the median, because the history works in bursts.
"""

import sys
import time
from contextlib import ExitStack
from statistics import fmean

from bench.driver import Driver
from bench.measure import Row, expect, interleave, lines_of, overhead, summaries
from bench.planning import write_runs
from bench.tools import NO_SWEEPS, allocate, peak_mb
from slingshot.history.reader import read_history
from slingshot.sandbox.network import free_port
from tests.support.daemon import Daemon

_WITHOUT_HISTORY = """import sys
from slingshot.cli.main import main
from slingshot.daemon.history import History
History.start = History.stop = History.add = lambda *_: None
sys.exit(main())
"""
_YEAR = 365 * 86400


def cost(rig):
    """a grant from a lease with a year's history and with none, and the daemon's memory"""
    cluster, sim = rig.cluster(), rig.simulator()
    folder, stored = rig.folder(), rig.size(1_000_000, 2000)
    # Ids above the cluster's own, and times within history_days.
    write_runs(folder / "history.db", stored, first_job=1000, since=time.time() - _YEAR)
    daemons = {
        "with_history": rig.daemon(sim, cluster.env, cleanup_period=NO_SWEEPS, state_dir=folder),
        "without": _daemon_without_history(rig, sim, cluster.env),
    }
    # A round spans several of the history's writes.
    driver, job, count = Driver(rig, cluster.name), allocate(cluster), rig.size(2000, 20)

    def arm(daemon):
        driver.run("grant", daemon.address.port, [job], 1)  # takes the lease
        return lambda: driver.run("grant", daemon.address.port, [job], count).round_trips_ms

    times = interleave({name: arm(one) for name, one in daemons.items()}, rig.size(24, 2), 90)
    peak = peak_mb(daemons["with_history"].process.pid)
    daemons["with_history"].stop()
    with read_history(folder / "history.db") as reader:
        expect("runs in the history", reader.count(), stored + 1)
        recorded = sum(run.granted for run in reader.runs_of(job, None))
    expect("grants in the history", recorded, 1 + count * len(times["with_history"]))

    means = {name: [[fmean(one)] for one in rounds] for name, rounds in times.items()}
    added = {
        kind: overhead(arms["with_history"], arms["without"])
        for kind, arms in (("median", times), ("mean", means))
    }
    figures = summaries(times)
    yield Row(
        "history",
        f"a grant from a lease, with {stored:,} runs in the history",
        "at most 5% slower than with no history, under 100 MB resident",
        max(one.value for one in added.values()) <= 0.05 and peak < 100,
        [
            *(f"{value:+.1%} on the {kind}" for kind, value in added.items()),
            *lines_of(figures),
            f"peak {peak:.0f} MB resident",
        ],
        {
            "stored_runs": stored,
            "ms": figures,
            "overhead": {kind: value._asdict() for kind, value in added.items()},
            "peak_mb": peak,
        },
    )


def _daemon_without_history(rig, sim, env):
    port = free_port()
    config = rig.config(sim, listen=f"127.0.0.1:{port}", cleanup_period=NO_SWEEPS)
    command = [sys.executable, "-c", _WITHOUT_HISTORY]
    daemon = Daemon(config, port, env, rig.munged, command, debug=False)
    rig.enter(ExitStack()).callback(daemon.kill)
    daemon.start().wait_for_first_sweep()
    return daemon
