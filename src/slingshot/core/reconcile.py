"""Makes the fabric manager agree with Slurm: read the records, then ask Slurm, then act."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial

from slingshot.concurrency.fan_out import Progress
from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config.live import LiveConfig
from slingshot.core import policy
from slingshot.core.bulk import Bulk
from slingshot.core.policy import Fate, Verdict, Why
from slingshot.errors import FabricError, SlurmError, TryAgain
from slingshot.events import Events, Reclaimed
from slingshot.fabric import Fabric
from slingshot.model import Job, Record, RecordName, step_number
from slingshot.slurm import Slurm

Action = Reclaimed  # while it is still only planned


@dataclass
class Survey:
    """A listing of the fabric, and what Slurm said of our jobs afterwards."""

    cluster: str
    ours: set[RecordName]
    foreign: list[str]
    jobs: dict[int, Job]
    asked_at: float

    def owner(self, name: RecordName) -> int | None:
        job = self.jobs[name.job]
        return job.leader.owner if job and not job.unreadable else None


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
    """Its verdicts rest on nothing that it remembers, so any number may run at once."""

    def __init__(
        self,
        config: LiveConfig,
        fabric: Fabric,
        slurm: Slurm,
        *,
        dry_run: bool = False,
        leave_stragglers: bool = False,
        events: Events | None = None,
        progress: Progress | None = None,
        runtime: Runtime = SYSTEM,
    ) -> None:
        self._config = config
        self._fabric = fabric
        self._slurm = slurm
        self._dry_run = dry_run
        self._events = events or Events()
        self._runtime = runtime
        self.bulk = Bulk(config.now, fabric, progress, runtime, leave_stragglers=leave_stragglers)
        self.asking_slurm: set[object] = set()  # the surveys that are waiting for it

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
        asked_at = self._runtime.wall_time()
        ask = self._slurm.jobs if only is None else self._slurm.some_jobs
        self.asking_slurm.add(mark := object())
        try:
            jobs = ask({name.job for name in ours}) if ours else {}
        finally:
            self.asking_slurm.discard(mark)
        if self._slurm.cluster().name != cluster:
            raise SlurmError(f"the cluster is no longer called {cluster}")
        survey = Survey(cluster, ours, foreign, jobs, asked_at)
        # This costs a query for each job, so it is asked only where it could change the verdict.
        for job in {name.job for name in ours if self.judge(survey, name).code is Why.STUCK}:
            jobs[job] = Job([self._slurm.with_true_end(part) for part in jobs[job].parts])
        return survey

    def judge(self, survey: Survey, name: RecordName, record: Record | None = None) -> Verdict:
        job = survey.jobs[name.job]
        judge = partial(
            policy.judge,
            name,
            job,
            now=survey.asked_at,
            grace=self._config.now.completing_grace,
            listed=survey.ours,
            record=record,
        )
        # This can cost a query, so it is asked only where it could change the verdict.
        if (verdict := judge()).code is Why.SUPERSEDED and not name.run:
            return judge(stock_may_use=self._stock_may_serve(job))
        return verdict

    def reclaim(self, only: Collection[int] | None = None, *, hurried: bool = False) -> Report:
        """Deletes the records of ended jobs. Raises TryAgain if it cannot even list them."""
        report = Report(self.survey(only))
        self._apply(self._plan_deletes(report, report.survey.ours), report, hurried)
        return report

    def sweep(self) -> Report:
        """Reclaims, then reads the remaining records and frees what their dead steps hold."""
        report = self.reclaim()
        remaining = sorted(report.kept - {action.name for action, _ in report.failed})
        for name, outcome in self.bulk.each("GET", self._get, remaining, str).items():
            if isinstance(outcome, FabricError):
                report.errors.append(outcome)
            elif outcome:
                report.records[name] = outcome
        self._apply(self._plan_deletes(report, report.records), report)
        try:
            self._apply(self._plan_releases(report), report)
        except SlurmError as error:
            report.errors.append(error)
        return report

    def release_dead_steps(self, text: str, suspects: set[str]) -> set[str]:
        """Like the end of a sweep, for one record. Returns the suspects that now hold nothing.

        Slurm is asked only if a suspect holds addresses. Raises TryAgain.
        """
        cluster = self._slurm.cluster().name
        name = RecordName.parse(text, cluster)
        record = self._get(name) if name and self._slurm.lists_steps else None
        holding = {step for step in suspects if record and record.steps.get(step)}
        if name and record and holding:
            asked_at, jobs = self._runtime.wall_time(), self._slurm.jobs([name.job])
            report = Report(Survey(cluster, {name}, [], jobs, asked_at), records={name: record})
            self._apply(self._plan_releases(report), report)
            holding -= {action.step for action in report.done}
        return suspects - holding

    def _stock_may_serve(self, job: Job) -> bool:
        """Slurm's own plugin gives every run the plain name, and makes it again if it is gone.

        A run's step manager keeps that plugin's settings after they have left slurm.conf.
        """
        if self._slurm.cluster().stock_plugin_active:
            return True
        # Jobs ask for the licence only once a site has changed over.
        return not job.licensed and self._slurm.may_predate_settings(job.leader)

    def _get(self, name: RecordName) -> Record | None:
        return self._fabric.get(str(name))

    def _plan_deletes(self, report: Report, names: Iterable[RecordName]) -> list[Action]:
        actions = []
        for name in sorted(names):
            verdict = self.judge(report.survey, name, report.records.get(name))
            if verdict.fate is Fate.DELETE:
                owner = report.survey.owner(name)
                actions.append(Action(name, verdict.code, verdict.reason, owner=owner))
            elif verdict.fate is Fate.WATCH:
                report.completing.add(name.job)
        return actions

    def _plan_releases(self, report: Report) -> list[Action]:
        jobs, owner = report.survey.jobs, report.survey.owner
        held = [
            (name, number)
            for name, record in report.records.items()
            if jobs[name.job].holds_nodes
            for key, addresses in record.steps.items()
            if addresses and (number := step_number(key)) is not None
        ]
        steps: dict[int, set[int]] = {}
        for name, number in held:
            steps.setdefault(name.job, set()).add(number)
        ended = self._slurm.ended_steps(steps, jobs) if steps else {}
        return [
            Action(
                name, Why.DEAD_STEP, f"step {name.job}.{number} has ended", str(number), owner(name)
            )
            for name, number in sorted(held)
            if number in ended.get(name.job, ())
        ]

    def _apply(self, actions: list[Action], report: Report, hurried: bool = False) -> None:
        method = "PATCH" if any(action.step for action in actions) else "DELETE"
        outcomes = self.bulk.each(
            method, self._send, actions, lambda action: str(action.name), hurried=hurried
        )
        for action, error in outcomes.items():
            if error:
                report.failed.append((action, error))
                report.errors.append(error)
            else:
                report.done.append(action)

    def _send(self, action: Action) -> None:
        if self._dry_run:
            return
        if action.step is None:
            self._fabric.delete(str(action.name))
        else:
            self._fabric.release_step(str(action.name), action.step)
        self._events.publish(action)
