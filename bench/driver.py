"""Builds and runs driver.c."""

from collections import defaultdict
from typing import NamedTuple

from bench.tools import run_checked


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
