"""Deletes records by hand, under the sweep's own rules unless forced. Internal."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial

from slingshot import events
from slingshot.admin.deletions import record_deletions
from slingshot.concurrency.fan_out import Progress
from slingshot.config import Config
from slingshot.config.state import state_path
from slingshot.core.bulk import Bulk
from slingshot.core.context import Context
from slingshot.core.deletion import LEFT_TO_STOCK, Fate, Verdict, Why
from slingshot.core.reconcile import Reconciler, Survey
from slingshot.environment import acting_user
from slingshot.errors import (
    ConfigError,
    FabricError,
    Refused,
    SlingshotError,
    SlurmError,
    UsageError,
)
from slingshot.events import Acted, Deleter, Reclaimed
from slingshot.model import Cluster, RecordName, cluster_of
from slingshot.protocol.client import Client
from slingshot.protocol.health import is_ok, tell_all
from slingshot.slurm import Slurm
from slingshot.slurm.job_ids import WrittenJob, locate, why_not_located
from slingshot.text import counted, printable

# A job, a record's name, or None for all of our records.
Target = WrittenJob | str | None

_UNCHECKED = Verdict(Fate.KEEP, Why.UNKNOWN, "Slurm gave no usable answer")


class Action(StrEnum):
    DELETE = auto()
    REFUSE = auto()


@dataclass
class Decision:
    """The fields are keys of `release --json`."""

    name: str
    job: int | None  # None if the name does not show that it is a job of ours
    action: Action
    forced: bool
    code: Why
    reason: str
    error: str | None = None


def parse_target(text: str) -> Target:
    if job := WrittenJob.parse(text):
        return job
    if WrittenJob.parse_sluid(text):
        raise UsageError(
            "a SLUID names one run of a job, and `release` takes none",
            remedy="give the record's name, which `slingshot-admin explain SLUID` shows",
        )
    if cluster_of(text):
        return text
    raise UsageError(
        f'"{printable(text, 60)}" is neither a job, such as 4711, 44_3 or 51+1, nor the name of '
        "a Slurm job's record, such as prod-4711",
        remedy="for a record with another kind of name, use --record",
    )


def parse_record(text: str) -> Target:
    if not (name := text.strip()):
        raise UsageError("--record needs a name", remedy="`slingshot-admin status` lists them")
    return name


def odd_record(target: Target) -> str | None:
    """A name that shows no cluster, such as the bare job id of Slurm 23.11's plugin."""
    return target if isinstance(target, str) and not cluster_of(target) else None


class ManualRelease:
    def __init__(self, config: Config, slurm: Slurm, *, force: bool) -> None:
        if not config.fm_url:
            raise ConfigError(
                "fm_url is not set in slingshot.conf", remedy="set it to the fabric manager"
            )
        self._config = config
        self._slurm = slurm
        self._force = force
        self._core = Context(config, state_path(config), slurm=slurm)
        self._fabric, self._reconciler = self._core.fabric, Reconciler(self._core)
        self._survey: Survey | None = None  # that the plan rests on

    def plan(
        self, target: Target, remembered_cluster: Callable[[], Cluster | None]
    ) -> tuple[str, list[Decision]]:
        """Returns the cluster's name too. `remembered_cluster` stands in for a silent Slurm."""
        try:
            cluster = self._slurm.cluster().name
            if odd := odd_record(target):
                return cluster, self._plan_odd(odd, self._describe(odd))
            verdicts = self._judge(target, cluster)
        except SlurmError as error:
            if not self._force or (isinstance(target, WrittenJob) and target.element is not None):
                raise SlurmError(f"deleted nothing, because Slurm must be asked: {error}") from None
            if not (known := self._slurm.known_cluster or remembered_cluster()):
                raise SlurmError(
                    "deleted nothing: even --force needs the cluster's name, and neither Slurm "
                    f"nor this host's daemon gave it: {error}"
                ) from None
            cluster = known.name
            if odd := odd_record(target):
                return cluster, self._plan_odd(odd, _UNCHECKED.reason)
            is_stocks = partial(self._core.ledger.may_be_stocks, is_trial=known.stock_plugin_active)
            names = self._list_unchecked(target, cluster)
            verdicts = {name: LEFT_TO_STOCK if is_stocks(name) else _UNCHECKED for name in names}
        decisions = [self._decide(name, verdicts[name]) for name in sorted(verdicts)]
        return cluster, [one for one in decisions if target or one.code is not Why.STOCK_PLUGIN]

    def apply(self, decisions: list[Decision], progress: Progress) -> None:
        """A delete that fails leaves its `error` in the decision."""
        chosen = {one.name: one for one in decisions if one.action is Action.DELETE}
        outcomes = Bulk(self._config, self._fabric, progress).each(
            "DELETE", self._fabric.delete, list(chosen)
        )
        for name, outcome in outcomes.items():
            if isinstance(outcome, FabricError):
                chosen[name].error = str(outcome)

    def record(self, done: list[Decision], cluster: str, client: Client) -> list[str]:
        """Has every daemon log and keep what `apply` has deleted. Returns warnings."""
        user, deletions = acting_user(), []
        for one in done:
            if name := RecordName.parse(one.name, cluster):
                reason = f"forced, though {one.reason}" if one.forced else one.reason
                owner = self._survey.owner(name) if self._survey else None
                event = Reclaimed(name, one.code, reason, None, owner, Deleter.RELEASE, user)
                deletions.append((time.time(), event))
        forced = sum(one.forced for one in done)
        names = ", ".join(one.name for one in sorted(done, key=lambda one: not one.forced))
        detail = printable(f"deleted {counted(len(done), 'record')}, {forced:,} by force: {names}")
        fields = {"cluster": cluster, "user": user, "detail": detail}
        replies = tell_all(client, client.servers, "released", **fields)
        is_heard = any(map(is_ok, replies.values()))  # never by a daemon of 0.2.0
        unheard = None if is_heard else Acted(events.Action.RELEASE, user, detail)
        return record_deletions(self._config, deletions, client, unheard, cluster)

    def _plan_odd(self, name: str, reason: str) -> list[Decision]:
        """Any cluster on the fabric may have made it, so only force deletes it."""
        if name not in self._fabric.names():
            return []
        action = Action.DELETE if self._force else Action.REFUSE
        return [Decision(name, None, action, self._force, Why.UNKNOWN, reason)]

    def _describe(self, name: str) -> str:
        reason = "its name does not say which cluster made it"
        written = WrittenJob.parse(name)
        if not written or written.element is not None:
            return reason
        job = self._slurm.job(written.number)
        here = f"job {written.number} is {job.leader.state}" if job else "Slurm knows no such job"
        return f"{reason}; here, {here}"

    def _judge(self, target: Target, cluster: str) -> dict[RecordName, Verdict]:
        named = _our_name(target, cluster) if isinstance(target, str) else None
        job = self._raw_id(target) if isinstance(target, WrittenJob) else named and named.job
        survey = self._survey = self._reconciler.survey({job} if job else None)
        names = [name for name in survey.ours if named in (None, name)]
        judge = partial(self._reconciler.judge, survey)
        # Only its token shows that a record is the one which the ledger speaks of.
        read = self._core.inventory.read([n for n in names if judge(n) != judge(n, True)])
        return {name: judge(name, survey.proves(name, read.get(name))) for name in names}

    def _raw_id(self, written: WrittenJob) -> int:
        """Only says which records are meant. Their fate comes from a later Slurm query."""
        if written.element is None:
            job = self._slurm.job(written.number)
            return job.leader.leader if job else written.number
        if located := locate(written):
            return located.job
        raise SlingshotError(why_not_located(written))

    def _list_unchecked(self, target: Target, cluster: str) -> list[RecordName]:
        wanted = _our_name(target, cluster) if isinstance(target, str) else None
        ours = filter(None, (RecordName.parse(text, cluster) for text in self._fabric.names()))
        if isinstance(target, WrittenJob):
            return [name for name in ours if name.job == target.number]
        return [name for name in ours if wanted in (None, name)]

    def _decide(self, name: RecordName, verdict: Verdict) -> Decision:
        guarded = verdict.fate is not Fate.DELETE
        forced = guarded and self._force and verdict != LEFT_TO_STOCK
        action = Action.REFUSE if guarded and not forced else Action.DELETE
        return Decision(str(name), name.job, action, forced, verdict.code, verdict.reason)


def drop_leases(client: Client, jobs: Collection[int]) -> list[str]:
    """Stops the daemons from handing out these jobs' old tokens. Returns what went wrong."""
    problems = []
    for server in client.servers:
        try:
            for job in jobs:
                client.demand(server, "end", job=job)
        except SlingshotError as error:
            problems.append(str(error))
    return problems


def _our_name(text: str, cluster: str) -> RecordName:
    if name := RecordName.parse(text, cluster):
        return name
    raise Refused(
        "foreign",
        f"{printable(text)} is not a record of this cluster, {cluster}, so not even --force "
        "deletes it",
        remedy="release it on the cluster that made it",
    )
