"""What the plugin adds to a real `srun -N2 true`."""

import os
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.measure import Row, estimate, expect, interleave, lines_of, overhead, summaries
from bench.replay import Replay
from bench.tools import (
    FRESH_SECONDS,
    NO_SWEEPS,
    SHARED_PARTITION,
    allocate,
    expect_soon,
    requests_to,
    wait_for_patches,
)
from slingshot.sandbox.processes import find_program
from tests.support.site import tasks_in

DELAYS_MS = 0, 20, 200
FIRST_STEP_DELAY_MS = 20
_NO_WORSE = "no slower than the release (the interval reaches 0)"


class Launcher:
    """Slurm reads plugstack.conf at every launch, so one cluster serves every arm."""

    def __init__(self, rig):
        self._rig = rig
        self.cluster = rig.cluster(extra_conf=[SHARED_PARTITION])
        self._ports = dict(zip(("ours", "released"), self.cluster.ports, strict=True))
        self.plug()

    def start_daemon(self, version, sim, env=None, **settings):
        rig = self._rig.versions[version]
        return rig.daemon(sim, env or self.cluster.env, self._ports[version], **settings)

    def plug(self, version="ours", **arguments):
        """That version's plugin, asking that version's daemon."""
        self.cluster.plugin_dir = self._rig.versions[version].plugin_dir
        arguments = {"server": f"127.0.0.1:{self._ports[version]}"} | arguments
        # No job-end hint: the Slurm query that it causes would slow the next measurement.
        self.cluster.plug(hint=False, daemon_user=os.geteuid(), **arguments)

    def unplug(self):
        self.cluster.set_plugstack("")

    def step(self, job, *options):
        return self._srun(job, *options, find_program("true")).ms

    def check_variables(self, job, granted):
        """An untimed step that shows what tasks get, which `true` cannot."""
        tasks = tasks_in(self._srun(job, self.cluster.show_env).stdout)
        found = [(task.get("FI_CXI_COLL_JOB_ID"), len(task)) for task in tasks]
        wanted = (f"{self.cluster.name}-{job}", 6) if granted else (None, 0)
        expect("each task's record and number of variables", found, [wanted] * 2)

    def series(self, job, steps, granted):
        """Steps back to back, so that each pays for what the one before left running."""
        self.check_variables(job, granted)
        return [self.step(job) for _ in range(steps)]

    def series_without_plugin(self, job, steps):
        self.unplug()
        return self.series(job, steps, granted=False)

    def _srun(self, job, *task):
        argv = "srun", f"--jobid={job}", "--overlap", "-N2", *task
        return self._rig.timed(argv, self.cluster.env)


def later_steps(rig):
    """a job's later steps, with the FM at 0, 20 and 200 ms"""
    launcher = Launcher(rig)
    job = allocate(launcher.cluster)
    for delay in rig.size(DELAYS_MS, [20], [20]):
        yield _later_steps_at(rig, launcher, job, delay)


class _LeasedSteps:
    """One version's arm. It has a simulator of its own, so every request there is its daemon's."""

    def __init__(self, rig, launcher, version, job, delay):
        self._launcher, self._version, self._job = launcher, version, job
        self._sim = rig.simulator(delay_ms=delay)
        env, self._squeue_calls = rig.counting(launcher.cluster.env, "squeue")
        self._daemon = launcher.start_daemon(version, self._sim, env)
        self._granted = self._timed = self._queries = 0
        self._spans = []
        self.series(0)  # the job's first step

    def series(self, steps):
        """The first step is not timed. After the other arms' turns, it may have to be confirmed."""
        self._launcher.plug(self._version)
        opened = time.monotonic()
        self._launcher.check_variables(self._job, granted=True)
        wait_for_patches(self._sim, self._granted + 1)  # the reply is what keeps the lease fresh
        began, queries = time.monotonic(), self._squeue_calls()
        times = [self._launcher.step(self._job) for _ in range(steps)]
        if time.monotonic() - opened < FRESH_SECONDS:  # or the machine has stalled
            self._queries += self._squeue_calls() - queries
            self._timed += steps
            self._spans.append((began, time.monotonic()))
        self._granted += steps + 1
        wait_for_patches(self._sim, self._granted)
        return times

    def finish(self):
        """Sweeps run at the default period. Each may read the record and ask Slurm, once."""
        self._daemon.stop()
        sent = requests_to(self._sim)
        expect("POSTs and PATCHes", (sent["POST"], sent["PATCH"]), (1, self._granted))
        gets = [request for request in self._sim.requests() if request["method"] == "GET"]
        reads = [get["time"] for get in gets if not get["path"].endswith("/jobs/")]
        sweeps = len(gets) - len(reads) - 1  # the first came before any step
        timed = sum(began < at < ended for at in reads for began, ended in self._spans)
        expect("GETs beyond a reading for each release", max(timed - sweeps - self._timed, 0), 0)
        expect("Slurm queries for later steps", max(self._queries - sweeps, 0), 0)
        return sweeps


def _later_steps_at(rig, launcher, job, delay):
    steps, name = rig.size(5, 1), f"{launcher.cluster.name}-{job}"
    replay = Replay(rig.simulator(delay_ms=delay))
    replay.first_step(name)
    leased = {version: _LeasedSteps(rig, launcher, version, job, delay) for version in rig.versions}

    def replayed():
        launcher.series_without_plugin(job, 0)
        return [replay.later_step(name, lambda: launcher.step(job))]

    arms = {
        "no_plugin": lambda: launcher.series_without_plugin(job, steps),
        **{version: partial(arm.series, steps) for version, arm in leased.items()},
        "replay": replayed,
    }
    times = interleave(arms, rig.size(40, 2), rig.size(60 + delay / 10, 60, 45))
    sweeps = {version: arm.finish() for version, arm in leased.items()}

    added = {arm: overhead(times[arm], times["no_plugin"]) for arm in (*leased, "replay")}
    worse, figures = _against_release(times), summaries(times)
    return Row(
        f"later_steps_{delay}ms",
        f"srun -N2 true, a later step within {FRESH_SECONDS} s of the last, FM at {delay} ms",
        f"{_NO_WORSE}, with no wait for the FM or slurmctld",
        worse.low <= 0,
        [
            f"{worse:+.1f} ms against the release",
            f"ours {added['ours']:+.1%}, released {added['released']:+.1%}",
            f"replay {added['replay']:+.0%}",
            *lines_of(figures),
            "no Slurm query for these steps, and no GET but a reading of use",
        ],
        {
            "fm_delay_ms": delay,
            "ms": figures,
            "overhead": {arm: value._asdict() for arm, value in added.items()},
            "against_release_ms": worse._asdict(),
            "sweeps": sweeps,
        },
    )


def _against_release(times):
    return estimate(lambda ours, released: ours - released, times["ours"], times["released"])


def required_step(rig):
    """a later step with --hwcoll=require, against auto"""
    launcher, sim, steps = Launcher(rig), rig.simulator(delay_ms=20), rig.size(5, 1)
    job = allocate(launcher.cluster)
    daemon = launcher.start_daemon("ours", sim)

    def plugged(mode):
        launcher.plug()
        sim.reset_stats()
        launcher.check_variables(job, granted=True)
        times = [launcher.step(job, f"--hwcoll={mode}") for _ in range(steps)]
        wait_for_patches(sim, steps + 1)
        last = daemon.client.document(daemon.address, "explain", job=job)["events"][-1]
        found = last["mode"], last["outcome"], last["waited"]
        expect("the last step's mode, outcome and wait", found, (mode, "granted", 0))
        return times

    modes = "auto", "require"
    arms = {"no_plugin": lambda: launcher.series_without_plugin(job, steps)}
    times = interleave(arms | {mode: partial(plugged, mode) for mode in modes}, rig.size(40, 2), 60)
    added = {mode: overhead(times[mode], times["no_plugin"]) for mode in modes}
    more, figures = overhead(times["require"], times["auto"]), summaries(times)
    yield Row(
        "required_step",
        "srun -N2 --hwcoll=require true, a later step, FM at 20 ms",
        "none: it makes one more request than auto",
        None,
        [
            f"{more:+.1%} against auto",
            f"require {added['require']:+.1%}, auto {added['auto']:+.1%}",
            *lines_of(figures),
        ],
        {
            "ms": figures,
            "overhead": {mode: value._asdict() for mode, value in added.items()},
            "against_auto": more._asdict(),
        },
    )


def concurrent_steps(rig):
    """120 steps of a leased job, 8 at a time"""
    launcher, sim, steps = Launcher(rig), rig.simulator(delay_ms=20), rig.size(120, 16)
    cluster, job = launcher.cluster, allocate(launcher.cluster)
    env, squeue_calls = rig.counting(cluster.env, "squeue")
    rig.daemon(sim, env, cluster.ports[0], cleanup_period=NO_SWEEPS)
    launcher.check_variables(job, granted=True)
    before = squeue_calls()
    expect("a Slurm query for the first step", before > 0, True)

    def step(_):
        result = cluster.run("srun", f"--jobid={job}", "--overlap", "-N2", cluster.show_env)
        return [len(task) for task in tasks_in(result.stdout)]

    with ThreadPoolExecutor(8) as pool:
        expect(
            "each task's number of variables", list(pool.map(step, range(steps))), [[6, 6]] * steps
        )
    queries = squeue_calls() - before
    yield Row(
        "concurrent_steps",
        f"{steps} steps of a leased job, 8 at a time",
        "no Slurm query",
        not queries,
        [f"{queries} Slurm queries"],
        {"steps": steps, "slurm_queries": queries},
    )


def first_step(rig):
    """a job's first step, with the FM at 20 ms"""
    launcher, replay_sim = Launcher(rig), rig.simulator(delay_ms=FIRST_STEP_DELAY_MS)
    cluster, replay = launcher.cluster, Replay(replay_sim)
    sims = {version: rig.simulator(delay_ms=FIRST_STEP_DELAY_MS) for version in rig.versions}
    for version, sim in sims.items():
        launcher.start_daemon(version, sim, cleanup_period=NO_SWEEPS)

    def in_new_job(granted):
        job = allocate(cluster)
        ms = launcher.step(job)
        launcher.check_variables(job, granted)
        cluster.cancel_all()
        return [ms]

    def bare():
        launcher.unplug()
        return in_new_job(granted=False)

    def plugged(version):
        launcher.plug(version)
        (sim := sims[version]).reset_stats()
        times = in_new_job(granted=True)
        wait_for_patches(sim, 2)
        readings = 2 if version == "ours" else 0
        wanted = {"GET": 1 + readings, "POST": 1, "PATCH": 2}
        expect_soon("FM requests for a first step and its check", partial(requests_to, sim), wanted)
        return times

    def replayed():
        replay_sim.forget()
        return [replay.first_step(f"{cluster.name}-1")]

    arms = {
        "no_plugin": bare,
        **{version: partial(plugged, version) for version in sims},
        "replay_requests": replayed,
    }
    interleave(arms, 1, 0)  # warms up
    times = interleave(arms, rig.size(150, 2), rig.size(130, 60, 55))
    ours, bare_ms = times["ours"], times["no_plugin"]
    added = estimate(lambda ours, bare: ours - bare, ours, bare_ms)
    share = estimate(lambda a, bare, b: (a - bare) / b, ours, bare_ms, times["replay_requests"])
    beyond = {
        version: estimate(
            lambda ms, bare: (ms - 2 * FIRST_STEP_DELAY_MS) / bare - 1, times[version], bare_ms
        )
        for version in sims
    }
    worse, figures = _against_release(times), summaries(times)
    yield Row(
        "first_step",
        f"srun -N2 true, a job's first step, FM at {FIRST_STEP_DELAY_MS} ms",
        _NO_WORSE,
        worse.low <= 0,
        [
            f"{worse:+.1f} ms against the release",
            *(
                f"{arm}: two round trips and {rest:.0%} of a bare step"
                for arm, rest in beyond.items()
            ),
            f"ours adds {added:.1f} ms, {share:.2f} of the replay",
            *lines_of(figures),
        ],
        {
            "ms": figures,
            "added_ms": added._asdict(),
            "ratio": share._asdict(),
            "beyond_round_trips": {arm: rest._asdict() for arm, rest in beyond.items()},
            "against_release_ms": worse._asdict(),
        },
    )


def small_steps(rig):
    """steps below min_nodes"""
    launcher, steps = Launcher(rig), rig.size(5, 1)
    cluster = launcher.cluster
    job = allocate(cluster)
    # Listens on the daemon's port but never accepts, so any connection stays in the backlog.
    listener = rig.enter(socket.create_server(("127.0.0.1", cluster.ports[0])))

    def connected():
        return bool(select.select([listener], [], [], 0)[0])

    def ours():
        launcher.plug(min_nodes=3)
        times = launcher.series(job, steps, granted=False)
        expect("a connection from a step below min_nodes", connected(), False)
        return times

    empty_plugin = rig.compile("empty_plugin", "-shared", "-fPIC")

    def empty():
        cluster.set_plugstack(f"required {empty_plugin}")
        return launcher.series(job, steps, granted=False)

    arms = {
        "no_plugin": lambda: launcher.series_without_plugin(job, steps),
        "empty_plugin": empty,
        "ours": ours,
    }
    times = interleave(arms, rig.size(84, 2), 90)
    launcher.plug(min_nodes=2, timeout_ms=1000)
    cluster.run("srun", f"--jobid={job}", "--overlap", "-N2", "true")
    expect("a connection from a step at min_nodes", connected(), True)

    added, figures = overhead(times["ours"], times["no_plugin"]), summaries(times)
    any_plugin = overhead(times["empty_plugin"], times["no_plugin"])
    yield Row(
        "small_steps",
        "srun -N2 true, below min_nodes",
        "no connection, and no measurable cost (the interval reaches 0)",
        added.low <= 0,
        [f"{added:+.1%}, no connection", f"an empty plugin {any_plugin:+.1%}", *lines_of(figures)],
        {
            "ms": figures,
            "overhead": added._asdict(),
            "empty_plugin_overhead": any_plugin._asdict(),
            "connections": 0,
        },
    )
