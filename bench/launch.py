"""What the plugin adds to a real `srun -N2 true`."""

import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor

from bench.measure import Row, estimate, expect, interleave, lines_of, overhead, summaries
from bench.replay import Replay
from bench.tools import NO_SWEEPS, allocate, requests_to, wait_for_patches
from slingshot.sandbox.processes import find_program
from tests.support.site import tasks_in

DELAYS_MS = 0, 20, 200
FIRST_STEP_DELAY_MS = 20


class Launcher:
    """Slurm reads plugstack.conf at every launch, so one cluster serves every arm."""

    def __init__(self, rig):
        self._rig = rig
        self.cluster = rig.cluster()
        self.plug()

    def plug(self, **arguments):
        # No job-end hint: the Slurm query that it causes would slow the next measurement.
        self.cluster.plug(hint=False, daemon_user=os.geteuid(), **arguments)

    def unplug(self):
        self.cluster.set_plugstack("")

    def step(self, job):
        return self._srun(job, find_program("true")).ms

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

    def _srun(self, job, task):
        argv = "srun", f"--jobid={job}", "--overlap", "-N2", task
        return self._rig.timed(argv, self.cluster.env)


def later_steps(rig):
    """a job's later steps, with the FM at 0, 20 and 200 ms"""
    launcher = Launcher(rig)
    job = allocate(launcher.cluster)
    for delay in rig.size(DELAYS_MS, [20]):
        yield _later_steps_at(rig, launcher, job, delay)


def _later_steps_at(rig, launcher, job, delay):
    cluster, steps = launcher.cluster, rig.size(5, 1)
    # The replay has a simulator of its own, so that every request to the other is the daemon's.
    sim, replay_sim = rig.simulator(delay_ms=delay), rig.simulator(delay_ms=delay)
    replay, name = Replay(replay_sim), f"{cluster.name}-{job}"
    replay.first_step(name)
    env, squeue_calls = rig.counting(cluster.env, "squeue")
    daemon = rig.daemon(sim, env, cluster.ports[0])
    granted = 0

    def ours(steps=steps):
        nonlocal granted
        launcher.plug()
        times = launcher.series(job, steps, granted=True)
        granted += steps + 1
        wait_for_patches(sim, granted)
        return times

    def replayed():
        launcher.series_without_plugin(job, 0)
        return [replay.later_step(name, lambda: launcher.step(job))]

    ours(0)  # the job's first step
    arms = {
        "no_plugin": lambda: launcher.series_without_plugin(job, steps),
        "ours": ours,
        "replay": replayed,
    }
    times = interleave(arms, rig.size(30, 2), 45 + delay / 10)
    daemon.stop()

    # Sweeps run at the default period. Each lists the records, and each but the first also reads
    # the job's record, as does the first step. Any further GET was caused by a later step.
    sweeps = sum(r["method"] == "GET" and r["path"].endswith("/jobs/") for r in sim.requests())
    requests = requests_to(sim)
    expect("POSTs and PATCHes", (requests["POST"], requests["PATCH"]), (1, granted))
    expect("GETs for later steps", max(requests["GET"] - 2 * sweeps, 0), 0)
    expect("Slurm queries for later steps", max(squeue_calls() - sweeps, 0), 0)

    added = {arm: overhead(times[arm], times["no_plugin"]) for arm in ("ours", "replay")}
    figures = summaries(times)
    return Row(
        f"later_steps_{delay}ms",
        f"srun -N2 true, a job's later steps, FM at {delay} ms",
        "at most 4% over no plugin, with no wait for the FM or slurmctld",
        added["ours"].value <= 0.04,
        [
            f"ours {added['ours']:+.1%}, replay {added['replay']:+.0%}",
            *lines_of(figures),
            "no GET or Slurm query for these steps",
        ],
        {
            "fm_delay_ms": delay,
            "ms": figures,
            "overhead": {arm: value._asdict() for arm, value in added.items()},
            "sweeps": sweeps,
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
    launcher, sim = Launcher(rig), rig.simulator(delay_ms=FIRST_STEP_DELAY_MS)
    cluster, replay_sim = launcher.cluster, rig.simulator(delay_ms=FIRST_STEP_DELAY_MS)
    replay = Replay(replay_sim)
    rig.daemon(sim, cluster.env, cluster.ports[0], cleanup_period=NO_SWEEPS)

    def in_new_job(granted):
        (launcher.plug if granted else launcher.unplug)()
        sim.reset_stats()
        job = allocate(cluster)
        ms = launcher.step(job)
        launcher.check_variables(job, granted)
        wait_for_patches(sim, 2 if granted else 0)
        cluster.cancel_all()
        wanted = {"GET": 1, "POST": 1, "PATCH": 2} if granted else {}
        expect("FM requests for a first step and its check", requests_to(sim), wanted)
        return [ms]

    def replayed():
        replay_sim.forget()
        return [replay.first_step(f"{cluster.name}-1")]

    arms = {
        "no_plugin": lambda: in_new_job(False),
        "ours": lambda: in_new_job(True),
        "replay_requests": replayed,
    }
    interleave(arms, 1, 0)  # warms up
    times = interleave(arms, rig.size(150, 2), 100)
    added = estimate(lambda ours, bare: ours - bare, times["ours"], times["no_plugin"])
    share = estimate(lambda bare, ours, replay: (ours - bare) / replay, *times.values())
    beyond = estimate(
        lambda ours, bare: (ours - 2 * FIRST_STEP_DELAY_MS) / bare - 1,
        times["ours"],
        times["no_plugin"],
    )
    figures = summaries(times)
    yield Row(
        "first_step",
        f"srun -N2 true, a job's first step, FM at {FIRST_STEP_DELAY_MS} ms",
        "adds at most two round trips to the FM and 20% of a bare step",
        beyond.value <= 0.2,
        [
            f"two round trips and {beyond:.0%} of a bare step",
            f"adds {added:.1f} ms, {share:.2f} of the replay",
            *lines_of(figures),
        ],
        {
            "ms": figures,
            "added_ms": added._asdict(),
            "ratio": share._asdict(),
            "beyond_round_trips": beyond._asdict(),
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
