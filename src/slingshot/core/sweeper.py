"""The cleanup thread: a sweep every period, and a quick look at each job said to be ending."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from slingshot import policy
from slingshot.backoff import Gate, delay_after
from slingshot.config import Config
from slingshot.core.leases import Leases, Look
from slingshot.core.reconcile import Reconciler, Report
from slingshot.errors import FabricError
from slingshot.logs import Trouble, log
from slingshot.slurm import Slurm
from slingshot.slurm.source import FEW_JOBS

# The hint comes from the epilog, and a job stays COMPLETING until that has ended.
_FIRST_LOOK_SECONDS = 0.1
# For more than a few jobs, a look costs slurmctld its whole job list.
_COSTLY_LOOK_SECONDS = 1
_PAUSE_SECONDS = 0.5


class SweepHealth(NamedTuple):
    last_good: float | None = None  # seconds since the epoch
    error: str | None = None  # of the latest sweep
    records: int = 0
    addresses_reserved: int = 0
    addresses_in_use: int = 0


class Sweeper:
    def __init__(
        self,
        config: Config,
        slurm: Slurm,
        reconciler: Reconciler,
        leases: Leases,
        grant_gate: Gate,
        clock: Callable[[], float],
    ) -> None:
        self._period = config.cleanup_period
        self._quota = config.hwcoll_addrs_per_job
        self._slurm = slurm
        self._reconciler = reconciler
        self._leases = leases
        self._grant_gate = grant_gate
        self._clock = clock
        self._trouble = Trouble("the sweep", clock)
        self._changed = threading.Condition()
        self._watched: dict[int, float] = {}  # ending jobs, and since when
        self._next_sweep = self._next_look = self._paused_until = 0.0
        self._failures = 0
        self._warned_of_stock_plugin = False
        self._thread: threading.Thread | None = None
        self.health = SweepHealth()

    def start(self) -> None:
        self._next_sweep = self._clock()
        self._thread = threading.Thread(target=self._run, name="cleanup", daemon=True)
        self._thread.start()

    def stop(self, timeout: float) -> None:
        with self._changed:
            thread, self._thread = self._thread, None
            self._changed.notify_all()
        if thread:
            thread.join(timeout)

    def watch(self, job: int) -> None:
        """Asks for a look at the job soon. Hints that arrive together share one."""
        with self._changed:
            now = self._clock()
            soon = now + self._shortest_wait()
            self._next_look = min(self._next_look, soon) if self._watched else soon
            self._watched[job] = now
            self._changed.notify_all()

    def sweep(self) -> None:
        """One whole sweep, on this thread. Survives any error."""
        started = self._clock()
        try:
            self._leases.drop_expired()
            self._refresh_cluster()
            leased = self._leases.jobs()
            with self._leases.look() as look:
                report = self._reconciler.sweep()
                self._update_leases(look, leased, report)
            self._grant_gate.succeeded()
            self._update_watched(started, set(self._watched), report.completing)
            self._slurm.licences(fresh=True)
            errors: list[Exception] = [*report.errors]
            self._record_usage(report)
        except Exception as error:
            if isinstance(error, FabricError):
                self._grant_gate.failed(error)
            errors = [error]
        self._next_sweep = started + self._period
        if errors:
            self.health = self.health._replace(error=str(errors[0]))
            self._failures += 1
            self._pause(errors)
            self._next_sweep = self._clock() + delay_after(self._failures + 2, self._period)
        else:
            self.health = self.health._replace(last_good=time.time(), error=None)
            self._failures = 0
            self._trouble.clear()

    def look(self) -> None:
        """Looks at the watched jobs only, on this thread. Survives any error."""
        started = self._clock()
        with self._changed:
            jobs = set(self._watched)
        try:
            report = self._reconciler.reclaim(jobs)
            errors: list[Exception] = [*report.errors]
            again = report.completing | {action.name.job for action, _ in report.failed}
        except Exception as error:
            errors, again = [error], set()  # the sweep takes over
        self._update_watched(started, jobs, again)
        if errors:
            self._pause(errors)

    def _run(self) -> None:
        while work := self._wait_for_work():
            work()

    def _wait_for_work(self) -> Callable[[], None] | None:
        with self._changed:
            while self._thread is threading.current_thread():
                looks_first = self._watched and self._next_look < self._next_sweep
                due = max(self._next_look if looks_first else self._next_sweep, self._paused_until)
                now = self._clock()
                if due <= now:
                    return self.sweep if self._next_sweep <= now else self.look
                self._changed.wait(due - now)
        return None

    def _pause(self, errors: list[Exception]) -> None:
        """Holds back looks and sweeps alike, but briefly: one bad record must not stop hints."""
        for error in errors:
            self._trouble.report(error)
        asked = [error.retry_after for error in errors if isinstance(error, FabricError)]
        self._paused_until = self._clock() + max([min(self._period, _PAUSE_SECONDS), *asked])

    def _refresh_cluster(self) -> None:
        conflict = self._slurm.cluster(fresh=True).stock_plugin_active
        if conflict and not self._warned_of_stock_plugin:
            log.error("granting nothing until fm_url is taken out of Slurm's SwitchParameters")
        self._warned_of_stock_plugin = conflict

    def _update_leases(self, look: Look, leased: list[int], report: Report) -> None:
        jobs = report.survey.jobs
        tokens = {
            name.job: (name, record.token)
            for name, record in report.records.items()
            if policy.holds_nodes(jobs[name.job])
            and name.run == policy.leader_of(jobs[name.job]).restarts
        }
        for name, token in tokens.values():
            self._leases.renew(look, name, token)
        # A record that could not be read may well be fine: its lease just runs out.
        unread = {name.job for name in report.kept - report.records.keys()} if report.errors else ()
        for job in leased:
            slot = self._leases.get(job)
            if slot and job not in unread and (job not in tokens or tokens[job][1] != slot.token):
                self._leases.drop(job)

    def _update_watched(self, started: float, looked_at: set[int], again: set[int]) -> None:
        with self._changed:
            now = self._clock()
            for job in looked_at - again:
                # A hint that came during the look may be about something that it did not see.
                if self._watched.get(job, now) < started:
                    del self._watched[job]
            for job in again:
                self._watched.setdefault(job, now)
            # The longer a job has been ending, the less often it is worth asking.
            youngest = now - max(self._watched.values(), default=now)
            self._next_look = now + max(youngest / 3, self._shortest_wait())

    def _shortest_wait(self) -> float:
        return _COSTLY_LOOK_SECONDS if len(self._watched) > FEW_JOBS else _FIRST_LOOK_SECONDS

    def _record_usage(self, report: Report) -> None:
        kept = report.kept
        records = [record for name, record in report.records.items() if name in kept]
        unread = len(kept) - len(records) if report.errors else 0
        self.health = self.health._replace(
            records=len(kept),
            addresses_reserved=sum(record.limit for record in records) + unread * self._quota,
            addresses_in_use=sum(record.addresses_in_use for record in records),
        )
