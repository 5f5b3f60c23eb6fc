"""Turns the evidence about a job into a summary, and notes on what its history cannot show."""

from collections.abc import Iterator
from dataclasses import dataclass

from slingshot import policy
from slingshot.explain.evidence import SlurmView, Step, merge_steps
from slingshot.model import RecordName
from slingshot.slurm.plugstack import PluginLine
from slingshot.status.daemons import Answer, why_not_granting
from slingshot.status.records import user_name


@dataclass
class Note:
    code: str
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


def account_for(
    view: SlurmView, answers: list[Answer], line: PluginLine | None, plugin_problem: str | None
) -> Account:
    """`line` is ours in plugstack.conf, and `plugin_problem` says why srun could not use it."""
    steps = merge_steps(answers)
    leader = policy.leader_of(view.parts) if view.parts else None
    named = (answer.document.get("cluster") for answer in answers)
    cluster = view.cluster or next(filter(None, named), None)
    granted = [attempt.record for step in steps for attempt in step.attempts if attempt.record]
    record = granted[-1] if granted else None
    if not record and cluster and leader and leader.state not in policy.PENDING_STATES:
        record = str(RecordName(cluster, view.job, leader.restarts))

    own_steps = [step for step in steps if not leader or step.uid == leader.owner]
    notes = [Note("plugin_unusable", _sentence(plugin_problem))] if plugin_problem else []
    if not any(step.granted for step in own_steps):
        notes += _obstacles(view, answers, line)
    if not own_steps and not notes and leader:
        notes += _ways_to_go_unseen(answers, line)
    notes += _gaps(view, answers, bool(steps))
    return Account(
        view.job,
        view.element,
        cluster,
        record,
        user_name(leader.owner) if leader else None,
        leader.state if leader else None,
        sum(part.nodes for part in view.parts) if leader else None,
        _summary(own_steps, answers),
        steps,
        notes,
    )


def _summary(steps: list[Step], answers: list[Answer]) -> str:
    granted = sum(step.granted for step in steps)
    if len(steps) > 1:
        return f"{granted} of its {len(steps)} recent steps got hardware collectives."
    if steps:
        return f"Its one recent step got {'' if granted else 'no '}hardware collectives."
    if all(answer.error for answer in answers):
        return "No daemon could be asked about its steps."
    return "No step of it is in the daemon's history."


def _obstacles(view: SlurmView, answers: list[Answer], line: PluginLine | None) -> Iterator[Note]:
    """What would keep every step of the job from collectives, as things are set now."""
    for answer in answers:
        if not answer.error and (reason := why_not_granting(answer.document)):
            yield Note("disabled", f"The daemon at {answer.server} grants nothing: {reason}.")
    if not view.parts:
        return
    if policy.leader_of(view.parts).state in policy.PENDING_STATES:
        yield Note(
            "pending", "It is waiting in the queue. Steps ask for collectives as they start."
        )
    nodes, (threshold, setting) = sum(part.nodes for part in view.parts), _threshold(answers, line)
    if 0 < nodes < threshold:
        yield Note(
            "too_small",
            f"It is too small: a step needs at least {threshold} nodes ({setting}), "
            f"and the job has {nodes}.",
        )


def _ways_to_go_unseen(answers: list[Answer], line: PluginLine | None) -> Iterator[Note]:
    threshold, setting = _threshold(answers, line)
    if line and line.arguments.get("default") == "off":
        yield Note(
            "default_off",
            "Collectives are off here unless a job asks for them (default=off in plugstack.conf). "
            "Give --hwcoll=auto or --hwcoll=require to sbatch, salloc or srun.",
        )
    size = f"with at least {threshold} nodes ({setting}) and " if threshold > 1 else ""
    yield Note(
        "large_enough",
        f"Its size is no known obstacle. Only steps {size}without --hwcoll=off are served. "
        "Launchers other than srun need `slingshot-admin run`. If srun could not reach the "
        "daemon, it said so in the job's output.",
    )


def _gaps(view: SlurmView, answers: list[Answer], has_history: bool) -> Iterator[Note]:
    """What may be missing from the account, and why."""
    if view.error:
        yield Note("slurm_down", f"Slurm gave no usable answer: {view.error}.")
    elif not view.parts:
        text = "Slurm shows no such job: it ended a while ago, never existed, or is not yours."
        yield Note("not_in_slurm", "Slurm no longer shows the job." if has_history else text)
    for answer in answers:
        if answer.error:
            yield Note("daemon_down", _sentence(f"{answer.error}. What it knew is missing here"))
        elif view.started and answer.document["started"] > view.started + 1:  # Slurm rounds down
            yield Note(
                "daemon_started_later",
                f"The daemon at {answer.server} started after the job did, "
                "and knows nothing of steps before that.",
            )


def _threshold(answers: list[Answer], line: PluginLine | None) -> tuple[int, str]:
    """The smallest step that can get collectives, and the setting that says so."""
    text = line.arguments.get("min_nodes", "") if line else ""
    plugin = int(text) if text.isdecimal() else 1
    daemon = min((a.document["hwcoll_num_nodes"] for a in answers if not a.error), default=0)
    if daemon > plugin:
        return daemon, "hwcoll_num_nodes in slingshot.conf"
    return plugin, "min_nodes in plugstack.conf"


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
