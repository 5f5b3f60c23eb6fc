"""Makes the fabric manager agree with Slurm: read the records, then ask Slurm, then act."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from slingshot.concurrency.coalescing import Batcher, SingleFlight
from slingshot.concurrency.runtime import next_moment
from slingshot.core import deletion
from slingshot.core.context import Context
from slingshot.core.deletion import Claim, Fate, Verdict, Why
from slingshot.core.ledger import Entry
from slingshot.errors import FabricError, SlurmError, TryAgain
from slingshot.events import Reclaimed
from slingshot.model import Job, Record, RecordName

Action = Reclaimed  # while it is still only planned
NO_JOB = 0  # asks for a survey only to learn whether a namesake has records


@dataclass
class Survey:
    """A listing of the fabric, and what Slurm said of our jobs afterwards."""

    cluster: str
    ours: set[RecordName]  # by their names, so a namesake's are among them
    jobs: dict[int, Job]
    entries: Mapping[RecordName, Entry]  # the ledger, before Slurm was asked
    asked: int = 0  # the moment at which Slurm was asked,
    asked_at: float = 0  # and the time, in seconds since the epoch
    suspects: Collection[RecordName] = ()  # this controller may never have run their jobs
    strangers: Collection[RecordName] = ()
    untested: Collection[RecordName] = ()  # Slurm has not shown whether these are strangers'
    stock_may_use: Collection[RecordName] = ()  # earlier runs' names that Slurm's own plugin keeps
    is_trial: bool = False

    def find_suspects(self, names: set[RecordName], issued: range | None) -> None:
        jobs = self.jobs
        self.suspects = {n for n in names if deletion.cannot_have_run(n.job, jobs[n.job], issued)}

    def has_strangers(self) -> bool:
        """Raises SlurmError if that is not known."""
        if self.untested and not self.strangers:
            raise SlurmError(f"Slurm has not shown whether {min(self.untested)} is this cluster's")
        return bool(self.strangers)

    def owner(self, name: RecordName) -> int | None:
        job = self.jobs[name.job]
        return job.leader.owner if job and not job.unreadable else None

    def proves(self, name: RecordName, reading: Record | FabricError | None) -> bool:
        entry = self.entries.get(name)
        return bool(entry and isinstance(reading, Record) and entry.has_token(reading.token))

    def claim(self, name: RecordName, is_proven: bool) -> Claim:
        if name in self.strangers:
            return Claim.STRANGER
        if self.is_trial and not (name.run or is_proven):
            return Claim.STOCK
        if is_proven or not (self.strangers or self.untested or name in self.suspects):
            return Claim.OURS
        return Claim.UNPROVEN if self.strangers else Claim.UNTESTED


@dataclass
class Report:
    survey: Survey
    kept: set[RecordName] = field(default_factory=set)  # without strangers' and Slurm's own
    done: list[Action] = field(default_factory=list)
    failed: list[tuple[Action, FabricError]] = field(default_factory=list)
    errors: list[TryAgain] = field(default_factory=list)  # those of `failed` too
    completing: set[RecordName] = field(default_factory=set)
    records: dict[RecordName, Record] = field(default_factory=dict)  # those that a sweep read


class Reconciler:
    """The daemon's, and that of each command that reads the fabric. Any number may run at once."""

    def __init__(self, core: Context, *, dry_run: bool = False) -> None:
        self._core, self._slurm, self._inventory = core, core.slurm, core.inventory
        self._dry_run = dry_run
        self._deletions: SingleFlight[RecordName, bool] = SingleFlight(core.runtime)
        self.surveys = Batcher[int, Survey](self.survey, core.runtime, workers=core.workers)
        self.asking_slurm: set[object] = set()  # the surveys that are waiting for it

    def survey(self, only: Collection[int] | None = None) -> Survey:
        """With `only`, other jobs' records are just checked for a namesake's. Raises TryAgain."""
        cluster, ledger = self._core.cluster().name, self._core.ledger
        listed = {name for name in self._inventory.relist(cluster) if isinstance(name, RecordName)}
        ours = listed if only is None else {name for name in listed if name.job in only}
        survey = Survey(cluster, ours, {}, ledger.entries.copy())
        outside = listed - survey.entries.keys() - ledger.strangers.keys()
        # Slurm has just shown the run of a step that is being served, so that is no stranger's.
        served = {name for name in outside if (run := self._core.runs.named(name)) and run.waiting}
        self.asking_slurm.add(mark := object())
        try:
            issued, names = self._slurm.issued_ids(), ours | outside - served
            fresh_ids = self._ask_for_ids(ahead=bool(outside - served))
            self._ask_slurm(survey, names, issued, only is None)
            # An id may have been issued since we last asked, so a suspect gets a second hearing.
            if outside.intersection(survey.suspects):
                self._ask_slurm(survey, names, issued := fresh_ids(), only is None)
            # Or the controller may have been wiped, and be counting from the start again.
            elif not all(survey.jobs[name.job] for name in names - served):
                survey.find_suspects(names, issued := fresh_ids())
        finally:
            self.asking_slurm.discard(mark)
        if self._core.cluster().name != cluster:
            raise SlurmError(f"the cluster is no longer called {cluster}")
        survey.is_trial = self._core.is_trial
        jobs, found = survey.jobs, outside.intersection(survey.suspects)
        absent = {name for name in found if issued is None and not jobs[name.job]}
        untested = survey.untested = absent | {name for name in found if jobs[name.job].unreadable}
        survey.strangers = ledger.note_strangers(found - untested, is_certain=not untested)
        # These cost a query for each job, so they are asked only where they could change a verdict.
        codes = {name: self.judge(survey, name, True).code for name in ours}
        for job in {name.job for name in ours if codes[name] is Why.STUCK}:
            jobs[job] = Job([self._slurm.with_true_end(part) for part in jobs[job].parts])
        plain = (name for name in sorted(ours) if codes[name] is Why.SUPERSEDED and not name.run)
        survey.stock_may_use = {name for name in plain if self._stock_may_serve(jobs[name.job])}
        return survey

    def judge(self, survey: Survey, name: RecordName, is_proven: bool = False) -> Verdict:
        """`is_proven` says that the record has the token that the ledger knows, if it knows one."""
        job, is_proven = survey.jobs[name.job], is_proven and name in survey.entries
        return deletion.judge(
            name,
            job,
            now=survey.asked_at,
            grace=max(self._core.config.completing_grace, self._slurm.cluster().kill_seconds),
            claim=survey.claim(name, is_proven),
            # We made it for a run that this job has not had, so no grant is about to replace it.
            is_earlier_jobs=is_proven and job.is_running and name.run > job.leader.restarts,
            stock_may_use=name in survey.stock_may_use,
        )

    def is_stocks(self, survey: Survey, name: RecordName) -> bool:
        """For counting. A small job's record may be another daemon's, so it counts as ours."""
        if not survey.is_trial:
            return False
        job = survey.jobs[name.job]
        is_small = job.holds_nodes and not self._slurm.cluster().leaves_to_stock(job.nodes)
        return self.judge(survey, name, True).code is Why.STOCK_PLUGIN and not is_small

    def reclaim(self, survey: Survey, only: int | None = None, *, hurried: bool = False) -> Report:
        """Deletes the records of ended runs, or of that job's."""
        report, actions = Report(survey), []
        names = sorted(name for name in survey.ours if only in (None, name.job))
        for name in names:
            fate, code, reason = self.judge(survey, name, is_proven=True)
            if fate is Fate.DELETE:
                entry = survey.entries.get(name)
                owner = entry.owner if entry else survey.owner(name)
                actions.append(Action(name, code, reason, owner=owner))
            elif fate is Fate.WATCH:
                report.completing.add(name)
        self._apply("DELETE", actions, report, hurried)
        report.kept = {n for n in names if n in self._inventory and not self.is_stocks(survey, n)}
        report.kept.difference_update(survey.strangers, (action.name for action in report.done))
        return report

    def sweep(self) -> Report:
        """Reclaims, then reads the remaining records and frees what their dead steps hold."""
        report, held = self.reclaim(survey := self.survey()), {}
        failed = {action.name for action, _ in report.failed}
        for name, record in self._inventory.read(sorted(report.kept - failed)).items():
            if isinstance(record, FabricError):
                report.errors.append(record)
            elif record:
                report.records[name] = record
                if self._is_in_use(survey, name, survey.proves(name, record)):
                    held[name] = record.holding_steps
        try:
            self.release(self.dead_steps(held, survey.jobs), report)
        except SlurmError as error:
            report.errors.append(error)
        return report

    def dead_steps(
        self, held: Mapping[RecordName, set[int]], jobs: Mapping[int, Job]
    ) -> dict[RecordName, set[int]]:
        """Of these steps, those that a new query proves to be over. Raises SlurmError."""
        steps: dict[int, set[int]] = {}
        for name in filter(held.get, held):
            steps.setdefault(name.job, set()).update(held[name])
        ended = self._slurm.ended_steps(steps, jobs) if steps else {}
        return {name: held[name] & ended.get(name.job, set()) for name in held}

    def release(self, dead: Mapping[RecordName, set[int]], report: Report, why: str = "") -> None:
        actions = []
        for name, step in sorted((one, step) for one in dead for step in dead[one]):
            reason, owner = why or f"step {name.job}.{step} has ended", report.survey.owner(name)
            actions.append(Action(name, Why.DEAD_STEP, reason, str(step), owner))
        self._apply("PATCH", actions, report)

    def _ask_for_ids(self, ahead: bool) -> Callable[[], range | None]:
        """A step has no time to wait for a slow Slurm three times in a row."""
        ask, runtime = partial(self._slurm.issued_ids, fresh=True), self._core.runtime
        with suppress(RuntimeError):  # with no thread to spare, it is asked when it is needed
            return partial(runtime.result, runtime.background(ask, "ids")) if ahead else ask
        return ask

    def _ask_slurm(
        self, survey: Survey, names: set[RecordName], issued: range | None, is_whole: bool
    ) -> None:
        survey.asked, survey.asked_at = next_moment(), self._core.runtime.wall_time()
        ask = self._slurm.jobs if is_whole else self._slurm.some_jobs
        survey.jobs = ask({name.job for name in names}) if names else {}
        survey.find_suspects(names, issued)

    def _is_in_use(self, survey: Survey, name: RecordName, is_proven: bool) -> bool:
        # An earlier job's record is left to the grant that replaces it. Anybody else's request
        # could arrive just after that, and hit the new record.
        return self.judge(survey, name, is_proven).code is Why.LIVE and (
            not is_proven or survey.entries[name].is_for(name, survey.jobs[name.job])
        )

    def _stock_may_serve(self, job: Job) -> bool:
        """Slurm's own plugin gives every run the plain name, and makes it again if it is gone.

        A run's step manager keeps that plugin's settings after they have left slurm.conf.
        """
        if self._slurm.cluster().stock_plugin_active:
            return True
        # Jobs ask for the licence only once a site has changed over.
        return not job.licensed and self._slurm.may_predate_settings(job.leader)

    def _apply(
        self, kind: str, actions: list[Action], report: Report, hurried: bool = False
    ) -> None:
        send = partial(self._send, report.survey)
        outcomes = self._core.bulk.each(kind, send, actions, lambda it: it.name, hurried=hurried)
        for action, outcome in outcomes.items():
            if isinstance(outcome, FabricError):
                report.failed.append((action, outcome))
                report.errors.append(outcome)
            elif outcome:
                report.done.append(action)

    def _send(self, survey: Survey, action: Action) -> bool:
        """Returns False if it turned out that there was nothing of ours to change."""
        name, inventory = action.name, self._inventory
        # Only its token shows that this is the record which the ledger speaks of.
        needs_proof = not action.step and self.judge(survey, name).fate is not Fate.DELETE
        if needs_proof and not survey.proves(name, inventory.get(name)):
            return False
        entry = self._core.ledger.entries.get(name)
        # A grant may have replaced it since the survey, for a new job with the same id.
        if name not in inventory or entry not in (None, survey.entries.get(name)):
            return False
        return self._dry_run or self.carry_out(action)

    def carry_out(self, action: Action) -> bool:
        def send() -> bool:
            name, inventory = action.name, self._inventory
            inventory.release_step(name, action.step) if action.step else inventory.delete(name)
            self._core.events.publish(action)
            return True

        # A hint, a sweep and a grant may come to the same verdict at the same time.
        return send() if action.step else self._deletions.run(action.name, send)
