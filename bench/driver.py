"""Builds and runs driver.c."""

import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

from bench.measure import WorkNotDone, expect
from bench.tools import COMMAND_SECONDS, run_checked
from slingshot.sandbox.processes import as_user
from tests.support.waiting import wait_for


class Load(NamedTuple):
    round_trips_ms: list[float]
    elapsed_ms: float
    cpu_ms: float
    reply_bytes: int
    refusals: list[str]  # only in a burst; in other modes a refusal raises WorkNotDone


class Driver:
    def __init__(self, rig, cluster_name):
        library = f"-I{rig.plugin_dir}", f"-L{rig.plugin_dir}", "-lslingshot_client"
        self._program = rig.compile("driver", *library, "-lmunge", "-pthread")
        self._site = rig.munged.socket, cluster_name
        self._next_step = 0  # a lease serves rising step ids only

    def run(self, mode, port, jobs, count, pause_ms=0):
        load = self._next_step, count, int(pause_ms * 1000), *jobs
        values = defaultdict(list)
        for line in run_checked([self._program, mode, port, *self._site, *load]).splitlines():
            key, value = line.split(" ", 1)
            values[key].append(value if key == "refusal" else float(value))
        self._next_step += len(values["round_trip_ms"])
        return Load(
            values["round_trip_ms"],
            values["elapsed_ms"][0],
            values["cpu_ms"][0],
            int(values["reply_bytes"][0]),
            values["refusal"],
        )

    @contextmanager
    def waiting(self, daemon, jobs, pause_ms):
        """In the block, a step of each job in the range is in the daemon's line.

        It gives a function that awaits their grants, and returns when each step began and when it
        was served, in ms of `time.monotonic`.
        """
        load = 0, len(jobs), int(pause_ms * 1000), jobs[0]
        argv = map(str, [self._program, "wait", daemon.address.port, *self._site, *load])
        output = self._program.with_suffix(".out")

        def in_line():
            return sum(daemon.status()["waiting_by_cause"].values())

        def all_in_line():
            if process.poll() is not None:
                raise WorkNotDone(f"the steps did not wait: {output.read_text()[-500:]}")
            return in_line() == len(jobs)

        def served():
            wait_for(lambda: process.poll() is not None, "the steps' grants", COMMAND_SECONDS)
            rows = [line.split() for line in output.read_text().splitlines()]
            if process.returncode:
                raise WorkNotDone(f"a waiting step failed: {output.read_text()[-500:]}")
            times = [(float(row[1]), float(row[2])) for row in rows if row[0] == "served"]
            expect("steps served", len(times), len(jobs))
            return times

        with output.open("w") as file:
            process = subprocess.Popen(as_user(None, [*argv]), stdout=file, stderr=file)
        try:
            time.sleep(len(jobs) * pause_ms / 1000)  # asking meanwhile would only slow them
            wait_for(all_in_line, "every step to be in line", COMMAND_SECONDS)
            yield served
        finally:
            process.kill()
            process.wait()
        wait_for(lambda: not in_line(), "the line to empty", COMMAND_SECONDS)
