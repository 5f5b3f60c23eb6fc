"""Turns the evidence about a job into a summary, and notes on what its history cannot show."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto

from slingshot.admin.explain.evidence import SlurmView, Step, merge_steps
from slingshot.admin.explain.runs import RunAccount, merge_run_accounts
from slingshot.model import PENDING_STATES, Mode, RecordName
from slingshot.protocol.health import (
    Answer,
    WaitingStep,
    describe_pause,
    waiting_in,
)
from slingshot.slurm.plugstack import PluginSettings
from slingshot.text import counted, user_name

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
    runs: list[RunAccount]
    waiting: list[WaitingStep]


def account_for(
    view: SlurmView, answers: list[Answer], plugin: PluginSettings, plugin_problem: str | None
) -> Account:
    """`plugin_problem` says why srun could not use the line in plugstack.conf."""
    steps = merge_steps(answers)
    leader = view.listed.leader if view.listed else None
    # An id that Slurm has given out again may have been another user's before.
    runs = merge_run_accounts(answers)
    runs = [run for run in runs if not leader or run.uid in (leader.owner, None)]
    latest = runs[-1] if runs else None
    owner = leader.owner if leader else latest.uid if latest else None
    named = (answer.document.get("cluster") for answer in answers)
    cluster = view.cluster or next(filter(None, named), None)
    granted = [attempt.record for step in steps for attempt in step.attempts if attempt.record]
    granted += [run.record for run in runs if run.reserved_at or run.deletion]
    record = granted[-1] if granted else None
    if not record and cluster and leader and leader.state not in PENDING_STATES:
        record = str(RecordName(cluster, view.job, leader.restarts))

    own_steps = [step for step in steps if owner in (None, step.uid)]
    waiting = [step for one in answers for step in waiting_in(one) if owner in (None, step.uid)]
    notes = [Note(Topic.PLUGIN_UNUSABLE, _sentence(plugin_problem))] if plugin_problem else []
    if not any(step.granted for step in own_steps):
        notes += _obstacles(view, answers, plugin)
    prospect = [] if any(run.quota is not None for run in runs) else [*_prospect(answers)]
    is_denied = any(note.code is Topic.NO_QUOTA for note in prospect)
    if leader and not (own_steps or waiting or notes or is_denied):
        notes += _why_no_step_asked(answers, plugin)
    notes += prospect
    notes += _gaps(view, answers, bool(steps or runs or waiting))
    return Account(
        view.job,
        view.element,
        cluster,
        record,
        user_name(leader.owner) if leader else latest.user if latest else None,
        leader.state if leader else None,
        view.listed.nodes if leader else latest.nodes if latest else None,
        _summary(own_steps, len(waiting), answers) + (_STOCK if view.trial else ""),
        steps,
        notes,
        runs,
        sorted(waiting, key=lambda step: -step.seconds),
    )


def _summary(steps: list[Step], waiting: int, answers: list[Answer]) -> str:
    if waiting:
        return f"It has {counted(waiting, 'step')} waiting for hardware collectives."
    granted = sum(step.granted for step in steps)
    if len(steps) > 1:
        return f"{granted} of its {len(steps)} recent steps got hardware collectives."
    if steps:
        return f"Its one recent step got {'' if granted else 'no '}hardware collectives."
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
    if view.listed.leader.state in PENDING_STATES:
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
            "Give --hwcoll=auto or --hwcoll=require to sbatch, salloc or srun.",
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


def _threshold(answers: list[Answer], plugin: PluginSettings) -> tuple[int, str]:
    """The smallest step that can get collectives, and the setting that says so."""
    daemon = min((a.document["hwcoll_num_nodes"] for a in answers if not a.error), default=0)
    if daemon > plugin.min_nodes:
        return daemon, "hwcoll_num_nodes in slingshot.conf"
    return plugin.min_nodes, "min_nodes in plugstack.conf"


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
