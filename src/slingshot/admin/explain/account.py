"""Turns the evidence about a job into its cause, a summary, and notes on what may be missing."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto

from slingshot.admin.explain.cause import HOW_TO_ASK, Case, Cause, Kind, cause_of, more_addresses
from slingshot.admin.explain.evidence import Coverage, Step, coverage_of, is_complete, merge_steps
from slingshot.admin.explain.runs import accounts_of, confirmed_runs
from slingshot.history.marks import Span
from slingshot.history.rows import Run
from slingshot.model import Mode, RecordName
from slingshot.protocol.health import Answer, Document, WaitingStep, describe_pause, waiting_in
from slingshot.slurm.job_view import SlurmView
from slingshot.slurm.plugstack import PluginSettings
from slingshot.text import capitalised, counted, duration, user_name

_CLOCK_SKEW_SECONDS = 60
_STOCK = " That leaves out any steps that Slurm's own plugin has served."


class Topic(StrEnum):
    """The codes of the notes in `explain --json`."""

    PLUGIN_UNUSABLE = auto()
    DISABLED = auto()
    PAUSED = auto()
    TRIAL = auto()
    PENDING = auto()
    TOO_SMALL = auto()
    NO_QUOTA = auto()
    QUOTA = auto()
    DEFAULT_OFF = auto()
    LARGE_ENOUGH = auto()
    SLURM_DOWN = auto()
    NOT_IN_SLURM = auto()
    DAEMON_DOWN = auto()
    DAEMON_STARTED_LATER = auto()
    HISTORY_GAPS = auto()
    NOT_RECORDING = auto()
    OUTAGE = auto()
    WAS_PAUSED = auto()
    QUOTA_REACHED = auto()
    LATEST_RUN = auto()


@dataclass
class Note:
    code: Topic
    text: str


@dataclass
class Account:
    """This is the document of `explain --json`. What no source told us is None."""

    job: int
    array_element: str | None
    cluster: str | None
    record: str | None
    user: str | None
    state: str | None
    nodes: int | None
    summary: str
    steps: list[Step]
    notes: list[Note]
    runs: list[Document]
    waiting: list[WaitingStep]
    cause: Cause
    coverage: Coverage | None


def account_for(
    view: SlurmView, answers: list[Answer], plugin: PluginSettings, plugin_problem: str | None
) -> Account:
    """`plugin_problem` says why srun could not use the line in plugstack.conf."""
    steps = merge_steps(answers)
    leader = view.listed.leader if view.listed else None
    # An id that Slurm has given out again may have been another user's before.
    runs = [run for run in confirmed_runs(answers) if not leader or run.uid in (leader.owner, None)]
    latest = runs[-1] if runs else None
    owner = view.owner if view.owner is not None else latest.uid if latest else None
    accounts = accounts_of(runs, steps)
    named = (answer.document.get("cluster") for answer in answers)
    cluster = view.cluster or next(filter(None, named), None)
    granted = [attempt.record for step in steps for attempt in step.attempts if attempt.record]
    granted += [run["record"] for run in accounts if run["reserved_at"] or run["deletion"]]
    record = granted[-1] if granted else None
    if not record and cluster and leader and not view.is_pending:
        record = str(RecordName(cluster, view.job, leader.restarts))

    own_steps = [step for step in steps if owner in (None, step.uid)]
    waiting = [step for one in answers for step in waiting_in(one) if owner in (None, step.uid)]
    waiting.sort(key=lambda step: -step.seconds)
    prospect = [] if any(run.quota is not None for run in runs) else [*_prospect(answers)]
    run = _present_run(view, runs)
    began = run.first_seen if run else view.submitted
    coverage = coverage_of(view, run, answers)
    case = Case(
        view,
        run,
        [step for step in own_steps if step.attempts[-1].time >= began],
        waiting,
        _threshold(answers, plugin)[0],
        plugin.default,
        any(note.code is Topic.NO_QUOTA for note in prospect),
        next(filter(None, (answer.document.get("cap") for answer in answers)), None),
        len(answers),
        is_complete(coverage, answers),
    )
    cause = cause_of(case)

    notes = [Note(Topic.PLUGIN_UNUSABLE, _sentence(plugin_problem))] if plugin_problem else []
    if not any(step.granted for step in own_steps):
        notes += _obstacles(view, answers, plugin)
    if leader and not (own_steps or waiting or notes or case.is_denied):
        notes += _why_no_step_asked(answers, plugin)
    notes += prospect
    if run and run.reached_quota:
        notes.append(
            Note(Topic.QUOTA_REACHED, f"It reached its quota. {more_addresses(run, case.cap)}")
        )
    if view.has_run_again or any(other is not run for other in runs):
        notes.append(
            Note(Topic.LATEST_RUN, "The job has had other runs. The cause is its latest's.")
        )
    notes += _gaps(view, answers, bool(steps or runs or waiting or view.owner is not None))
    if coverage:
        notes += _meanwhile(coverage, cause, is_known=bool(view.started or run))
    return Account(
        view.job,
        view.element,
        cluster,
        record,
        user_name(view.owner) if view.owner is not None else accounts[-1]["user"] if runs else None,
        leader.state if leader else None,
        view.nodes or (latest.nodes if latest else None),
        _summary(own_steps, len(waiting), answers) + (_STOCK if view.trial else ""),
        steps,
        notes,
        accounts,
        waiting,
        cause,
        coverage,
    )


def _present_run(view: SlurmView, runs: list[Run]) -> Run | None:
    """The latest, unless Slurm has since requeued the job or given its id to another."""
    for run in reversed(runs):
        is_recent = run.last_seen > view.submitted - _CLOCK_SKEW_SECONDS
        is_owners = view.owner is None or run.uid in (view.owner, None)
        if is_recent and is_owners and (not view.listed or run.run == view.listed.leader.restarts):
            return run
    return None


def _summary(steps: list[Step], waiting: int, answers: list[Answer]) -> str:
    if waiting:
        return f"It has {counted(waiting, 'step')} waiting for hardware collectives."
    granted = sum(step.granted for step in steps)
    source = " from the daemons that answered" if any(one.error for one in answers) else ""
    if len(steps) > 1:
        return f"{granted} of its {len(steps)} recent steps got hardware collectives{source}."
    if steps:
        return f"Its one recent step got {'' if granted else 'no '}hardware collectives{source}."
    if all(answer.error for answer in answers):
        return "No daemon could be asked about its steps."
    return "None of its steps is in the daemon's history."


def _obstacles(view: SlurmView, answers: list[Answer], plugin: PluginSettings) -> Iterator[Note]:
    """What would keep every step of the job from collectives, as things are set now."""
    for answer in answers:
        if reason := answer.document.get("disabled"):
            yield Note(Topic.DISABLED, f"The daemon at {answer.server} grants nothing: {reason}.")
        if pause := answer.document.get("pause"):
            yield Note(Topic.PAUSED, f"The daemon at {answer.server} is {describe_pause(pause)}.")
    if view.trial:
        yield Note(Topic.TRIAL, f"This software is {view.trial}.")
    if not view.listed:
        return
    if view.is_pending:
        yield Note(
            Topic.PENDING, "It is waiting in the queue. Steps ask for collectives as they start."
        )
    nodes, (threshold, setting) = view.listed.nodes, _threshold(answers, plugin)
    if 0 < nodes < threshold:
        yield Note(
            Topic.TOO_SMALL,
            f"It is too small: a step needs at least {threshold} nodes ({setting}), "
            f"and the job has {nodes}.",
        )


def _prospect(answers: list[Answer]) -> Iterator[Note]:
    """What the first daemon's settings would give a job that has not been given a quota yet."""
    if not (quota := next(filter(None, (one.document.get("quota") for one in answers)), None)):
        return
    source = f"Rule {quota['rule']}" if quota["rule"] else "No rule matches, and the site"
    if not quota["addrs"]:
        yield Note(Topic.NO_QUOTA, f"{source} gives it no collectives.")
    else:
        more = f", or up to {quota['cap']} with --hwcoll-addrs" * (quota["cap"] > quota["addrs"])
        yield Note(Topic.QUOTA, f"{source} would give it a quota of {quota['addrs']}{more}.")


def _why_no_step_asked(answers: list[Answer], plugin: PluginSettings) -> Iterator[Note]:
    threshold, setting = _threshold(answers, plugin)
    if plugin.default is Mode.OFF:
        yield Note(
            Topic.DEFAULT_OFF,
            "Collectives are off here unless a job asks for them (default=off in plugstack.conf). "
            + HOW_TO_ASK,
        )
    size = f"with at least {threshold} nodes ({setting}) and " if threshold > 1 else ""
    yield Note(
        Topic.LARGE_ENOUGH,
        f"The job is large enough. Only steps {size}without --hwcoll=off are served. "
        "Launchers other than srun need `slingshot-admin run`. A step that could not reach a "
        "daemon, or is still waiting for one, says so in the job's output.",
    )


def _gaps(view: SlurmView, answers: list[Answer], has_history: bool) -> Iterator[Note]:
    """What may be missing from the account, and why."""
    if view.error:
        yield Note(Topic.SLURM_DOWN, f"Slurm gave no usable answer: {view.error}.")
    elif not view.listed:
        text = "Slurm shows no such job: it ended a while ago, never existed, or is not yours."
        yield Note(Topic.NOT_IN_SLURM, "Slurm no longer shows the job." if has_history else text)
    for answer in answers:
        if answer.document.get("is_recording") is False:
            text = (
                f"The daemon at {answer.server} is not recording, and remembers only recent jobs."
            )
            yield Note(Topic.NOT_RECORDING, text)
        if answer.error:
            yield Note(
                Topic.DAEMON_DOWN, _sentence(f"{answer.error}. Its history is not shown here")
            )
        # Slurm rounds the start down.
        elif view.started and answer.document["history_since"] > view.started + 1:
            yield Note(
                Topic.DAEMON_STARTED_LATER,
                f"The daemon at {answer.server} started after the job did, "
                "and knows nothing of steps before that.",
            )


def _meanwhile(coverage: Coverage, cause: Cause, is_known: bool) -> Iterator[Note]:
    def length(spans: list[Span]) -> str:
        return duration(max(sum(ended - began for began, ended in spans), 1))

    if coverage.gaps:
        period = (
            f"the job's {length([(coverage.since, coverage.until)])}" if is_known else "recent time"
        )
        text = f"The history lacks {length(coverage.gaps)} of {period}, so steps may be missing."
        yield Note(Topic.HISTORY_GAPS, text)
    # They matter only if a step was refused or held up, or may have been.
    if is_known and (cause.code in (Kind.WAITED, Kind.UNKNOWN) or cause.failed is not None):
        if coverage.outages:
            text = f"The fabric manager was down for {length(coverage.outages)} of the job's time."
            yield Note(Topic.OUTAGE, text)
        if coverage.pauses:
            text = f"Collectives were paused for {length(coverage.pauses)} of the job's time."
            yield Note(Topic.WAS_PAUSED, text)


def _threshold(answers: list[Answer], plugin: PluginSettings) -> tuple[int, str]:
    """The smallest step that can get collectives, and the setting that says so."""
    daemon = min((a.document["hwcoll_num_nodes"] for a in answers if not a.error), default=0)
    if daemon > plugin.min_nodes:
        return daemon, "hwcoll_num_nodes in slingshot.conf"
    return plugin.min_nodes, "min_nodes in plugstack.conf"


def _sentence(text: str) -> str:
    return f"{capitalised(text)}."
