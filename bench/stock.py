"""A job's first, later and quiet steps, against Slurm's own plugin itself.

Each arm is a cluster of the Slurm that `make test-stock` builds, with stepmgr and that plugin's
VNIs. They differ only in who serves collectives.
"""

import os
import time
from functools import partial

from bench import quiet
from bench.measure import Row, estimate, expect, interleave, lines_of, summaries
from bench.tools import NO_SWEEPS, SHARED_PARTITION, allocate, expect_soon, wait_for_patches
from slingshot.sandbox.processes import find_program
from slingshot.slurm.versions import installed_slurm_release
from tests.support import stock

DELAYS_MS = 0, 20
LATER_STEPS = 3
ARMS = "no_collectives", "stock", "ours"


class Arm:
    def __init__(self, rig, name):
        self._rig, self._name = rig, name
        self.sim = rig.simulator(**stock.SIMULATOR)
        parameters = stock.with_collectives(self.sim) if name == "stock" else stock.ONLY_VNIS
        parts = rig.folder(), rig.munged, rig.plugin_dir
        options = {"nodes": 2, "stepmgr": True, "extra_conf": [SHARED_PARTITION]}
        cluster = stock.StockCluster(*parts, parameters=parameters, **options)
        self._cluster = rig.enter(cluster)
        # No job-end hint: the Slurm query that it causes would slow the next measurement.
        cluster.plug(hint=False, daemon_user=os.geteuid(), timeout_ms=None)
        if name == "ours":
            rig.daemon(self.sim, cluster.env, cluster.ports[0], cleanup_period=NO_SWEEPS)
        else:
            cluster.set_plugstack("")

    def run_job(self):
        """The milliseconds of a new job's steps, in order."""
        job = self._new_job()
        self.sim.forget()
        self._clear_counts()
        times = [self._step(job, find_program("true")).ms for _ in range(1 + LATER_STEPS)]
        self._check(job, len(times) + 1)
        self._cluster.cancel_all()
        return times

    def start_jobs(self, count):
        """Each runs one step, and is then left quiet."""
        self._clear_counts()
        jobs = [self._new_job() for _ in range(count)]
        served = self._name != "no_collectives"
        for job in jobs:
            _, grant = stock.vni_and_grant(self._step(job, self._cluster.show_env).stdout)
            expect("the number of tasks' variables", len(grant), 6 * served)
        wait_for_patches(self.sim, count * served)
        return iter(jobs)

    def quiet_step(self, unused_jobs):
        self._clear_counts()
        job = next(unused_jobs)
        ms = self._step(job, find_program("true")).ms
        wanted = {
            "no_collectives": {},
            "stock": {"GET": 1, "PATCH": 1},
            "ours": {"GET": 2, "PATCH": 1},  # one GET reads the record's use
        }[self._name]
        wait_for_patches(self.sim, wanted.get("PATCH", 0))
        sent = partial(quiet.methods_for, self.sim, f"{self._cluster.name}-{job}")
        expect_soon(f"FM requests for a quiet job's step, {self._name}", sent, wanted)
        return [ms]

    def _new_job(self):
        job = allocate(self._cluster)
        # Too small for collectives. It waits until the job's step manager is up.
        self._cluster.run("srun", f"--jobid={job}", "-N1", "-n1", "true")
        return job

    def _clear_counts(self):
        self.sim.reset_stats()
        self.sim.clear_requests()

    def _step(self, job, task):
        argv = "srun", f"--jobid={job}", "--overlap", "-N2", task
        return self._rig.timed(argv, self._cluster.env)

    def _check(self, job, steps):
        """One more step, untimed, shows what tasks get, which `true` cannot."""
        _, grant = stock.vni_and_grant(self._step(job, self._cluster.show_env).stdout)
        wanted = {
            "no_collectives": {},
            "stock": {"GET": steps, "POST": 1, "PATCH": steps},
            "ours": {"GET": 1 + steps, "POST": 1, "PATCH": steps},
        }[self._name]
        wait_for_patches(self.sim, wanted.get("PATCH", 0))
        sent = partial(quiet.methods_for, self.sim, f"{self._cluster.name}-{job}")
        expect_soon(f"FM requests of the arm {self._name}", sent, wanted)
        tokens = [record["sessionToken"] for record in self.sim.jobs().values()] or [None]
        found = len(grant), [grant.get("FI_CXI_COLL_MCAST_TOKEN")] == tokens
        expect("tasks' variables, and the FM's token", found, (6 if wanted else 0, True))


def against_plugin(rig):
    """first, later and quiet steps beside Slurm's own plugin, if `make test-stock` has built it"""
    rig.enter(stock.on_path())
    arms = {name: Arm(rig, name) for name in ARMS}
    jobs = {name: arm.run_job for name, arm in arms.items()}
    interleave(jobs, 1, 0)  # warms up
    for delay in rig.size(DELAYS_MS, [20], []):
        for arm in arms.values():
            arm.sim.delay_ms = delay
        times = interleave(jobs, rig.size(60, 2), 150)
        for which, steps in ("first", slice(1)), ("later", slice(1, None)):
            rounds = {name: [job[steps] for job in times[name]] for name in ARMS}
            yield _row(which, f"a {which} step", delay, rounds)

    count, seconds, steps = rig.size(30, 2), quiet.quiet_seconds(rig), {}
    for name, arm in arms.items():
        arm.sim.delay_ms = quiet.DELAY_MS
        steps[name] = partial(arm.quiet_step, arm.start_jobs(count))
    time.sleep(seconds)
    work = f"a later step after {seconds:g} s of quiet"
    yield _row("quiet", work, quiet.DELAY_MS, interleave(steps, count, 60))


def _row(which, work, delay, times):
    added = {
        name: estimate(lambda arm, bare: arm - bare, times[name], times["no_collectives"])
        for name in ("ours", "stock")
    }
    saved = estimate(lambda theirs, ours: theirs - ours, times["stock"], times["ours"])
    figures, release = summaries(times), installed_slurm_release()
    return Row(
        f"stock_{which}_step_{delay}ms",
        f"srun -N2 true, {work} on Slurm {release}, FM at {delay} ms without mTLS",
        "faster than with Slurm's own plugin",
        saved.low > 0,
        [f"ours adds {added['ours']:.1f} ms, stock {added['stock']:.1f} ms", *lines_of(figures)],
        {
            "slurm": release,
            "fm_delay_ms": delay,
            "ms": figures,
            "added_ms": {name: value._asdict() for name, value in added.items()},
            "saved_ms": saved._asdict(),
        },
    )
