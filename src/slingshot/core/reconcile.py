"""Makes the fabric manager agree with Slurm: read the records, then ask Slurm, then act."""

import random
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from slingshot import policy
from slingshot.backoff import Gate
from slingshot.config import Config
from slingshot.errors import FabricError, SlurmError, TryAgain
from slingshot.fabric import Fabric
from slingshot.model import Job, Record, RecordName, step_number
from slingshot.policy import Fate, Verdict
from slingshot.slurm import Slurm

T = TypeVar("T")
Progress = Callable[[int, int], None]  # requests done, and planned


class Action(NamedTuple):
    """A record to delete or, if `step` is set, a step to release."""

    name: RecordName
    code: str
    reason: str
    step: str | None = None


@dataclass
class Survey:
    """A listing of the fabric, and what Slurm said of our jobs afterwards."""

    cluster: str
    ours: set[RecordName]
    foreign: list[str]
    jobs: dict[int, Job]
    asked_at: float


@dataclass
class Report:
    survey: Survey
    done: list[Action] = field(default_factory=list)
    failed: list[tuple[Action, FabricError]] = field(default_factory=list)
    errors: list[TryAgain] = field(default_factory=list)  # those of `failed` too
    completing: set[int] = field(default_factory=set)
    records: dict[RecordName, Record] = field(default_factory=dict)  # those that a sweep read

    @property
    def kept(self) -> set[RecordName]:
        return self.survey.ours - {action.name for action in self.done if action.step is None}


class Reconciler:
    """Holds no state, so any number may run at once, in any number of processes."""

    def __init__(
        self,
        config: Config,
        fabric: Fabric,
        slurm: Slurm,
        *,
        dry_run: bool = False,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
        on_done: Callable[[Action], None] = lambda action: None,
        progress: Progress = lambda done, planned: None,
    ) -> None:
        self._config = config
        self._fabric = fabric
        self._slurm = slurm
        self._dry_run = dry_run
        self._clock = clock
        self._wall_clock = wall_clock
        self._on_done = on_done
        self._progress = progress

    def survey(self, only: Collection[int] | None = None) -> Survey:
        """With `only`, records of other jobs are left out."""
        cluster = self._slurm.cluster().name
        ours, foreign = set(), []
        for text in self._fabric.names():
            name = RecordName.parse(text, cluster)
            if not name:
                foreign.append(text)
            elif only is None or name.job in only:
                ours.add(name)
        asked_at = self._wall_clock()
        ask = self._slurm.jobs if only is None else self._slurm.some_jobs
        jobs = ask({name.job for name in ours}) if ours else {}
        if self._slurm.cluster().name != cluster:
            raise SlurmError(f"the cluster is no longer called {cluster}")
        survey = Survey(cluster, ours, foreign, jobs, asked_at)
        # This costs a query for each job, so it is asked only where it could change the verdict.
        for job in {name.job for name in ours if self.judge(survey, name).code == "stuck"}:
            jobs[job] = [self._slurm.with_true_end(part) for part in jobs[job]]
        return survey

    def judge(self, survey: Survey, name: RecordName, record: Record | None = None) -> Verdict:
        return policy.judge(
            name,
            survey.jobs[name.job],
            now=survey.asked_at,
            grace=self._config.completing_grace,
            listed=survey.ours,
            record=record,
        )

    def reclaim(self, only: Collection[int] | None = None) -> Report:
        """Deletes the records of ended jobs. Raises TryAgain if it cannot even look."""
        report = Report(self.survey(only))
        self._apply(self._plan_deletes(report, report.survey.ours), report)
        return report

    def sweep(self) -> Report:
        """Reclaims, then reads the remaining records and frees what their dead steps hold."""
        report = self.reclaim()
        gate = self._gate_after(report)
        remaining = report.kept - {action.name for action, _ in report.failed}

        def read(name: RecordName) -> None:
            try:
                if record := gate.call(lambda: self._fabric.get(str(name))):
                    report.records[name] = record
            except FabricError as error:
                report.errors.append(error)

        self._each(read, sorted(remaining))
        self._apply(self._plan_deletes(report, report.records), report)
        try:
            self._apply(self._plan_releases(report), report)
        except SlurmError as error:
            report.errors.append(error)
        return report

    def _gate_after(self, report: Report) -> Gate:
        """Each phase gets its own, so that failing deletes do not stop the reads."""
        gate = Gate(self._clock, cap=self._config.cleanup_period)
        for error in report.errors:
            if isinstance(error, FabricError) and error.retry_after:
                gate.failed(error)
                break
        return gate

    def _plan_deletes(self, report: Report, names: Iterable[RecordName]) -> list[Action]:
        actions = []
        for name in sorted(names):
            verdict = self.judge(report.survey, name, report.records.get(name))
            if verdict.fate is Fate.DELETE:
                actions.append(Action(name, verdict.code, verdict.reason))
            elif verdict.fate is Fate.WATCH:
                report.completing.add(name.job)
        return actions

    def _plan_releases(self, report: Report) -> list[Action]:
        jobs = report.survey.jobs
        held = [
            (name, number)
            for name, record in report.records.items()
            if policy.holds_nodes(jobs[name.job])
            for key, addresses in record.steps.items()
            if addresses and (number := step_number(key)) is not None
        ]
        steps: dict[int, set[int]] = {}
        for name, number in held:
            steps.setdefault(name.job, set()).add(number)
        ended = self._slurm.ended_steps(steps, jobs) if steps else {}
        return [
            Action(name, "dead_step", f"step {name.job}.{number} has ended", str(number))
            for name, number in sorted(held)
            if number in ended.get(name.job, ())
        ]

    def _apply(self, actions: list[Action], report: Report) -> None:
        gate = self._gate_after(report)

        def apply(action: Action) -> None:
            try:
                if not self._dry_run:
                    gate.call(lambda: self._send(action))
            except FabricError as error:
                report.failed.append((action, error))
                report.errors.append(error)
            else:
                report.done.append(action)
                self._on_done(action)

        self._each(apply, actions)

    def _send(self, action: Action) -> None:
        if action.step is None:
            self._fabric.delete(str(action.name))
        else:
            self._fabric.release_step(str(action.name), action.step)

    def _each(self, work: Callable[[T], None], items: list[T]) -> None:
        """Does the work on at most `fm_connections` threads."""
        # In a fixed order, the same few bad records would close the gate on the rest each time.
        queue = random.sample(items, len(items))

        def drain() -> None:
            while True:
                try:
                    item = queue.pop()
                except IndexError:
                    return
                work(item)
                self._progress(len(items) - len(queue), len(items))

        helpers = min(self._config.fm_connections, len(items)) - 1
        with ThreadPoolExecutor(max(helpers, 1), "sweep") as pool:
            futures = [pool.submit(drain) for _ in range(helpers)]
            try:
                drain()
            finally:
                queue.clear()  # on Ctrl-C, let the helpers stop too
        for future in futures:
            future.result()
