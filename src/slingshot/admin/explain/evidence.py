"""Collects what Slurm shows this user of a job, and what the daemons remember of its steps."""

import os
from dataclasses import dataclass, field

from slingshot.errors import Code, Refused, SlingshotError, SlurmError
from slingshot.model import Job, describe_trial
from slingshot.protocol.health import Answer
from slingshot.protocol.wire import ReplyStatus
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.job_ids import WrittenJob, locate, why_not_located
from slingshot.text import printable, user_name

# srun tries its daemons within timeout_ms. The same step id much later is from another run.
_SAME_STEP_SECONDS = 30


@dataclass
class SlurmView:
    job: int
    cluster: str | None = None
    listed: Job = field(default_factory=Job)
    element: str | None = None
    started: float | None = None
    error: str | None = None
    trial: str | None = None  # which jobs are served, while Slurm's own plugin has fm_url


@dataclass
class Attempt:
    """One daemon's answer to a step. The fields are keys of `explain --json`."""

    time: float
    daemon: str
    outcome: str  # "granted", "skipped", or the code of a refusal
    record: str | None
    reason: str | None
    released: bool | None
    waited_seconds: float | None  # None from a daemon that does not keep it


@dataclass
class Step:
    """The fields are keys of `explain --json`."""

    step: str
    uid: int
    nodes: int
    mode: str
    granted: bool = False
    attempts: list[Attempt] = field(default_factory=list)


def ask_slurm(written: WrittenJob) -> SlurmView:
    """Raises Refused for another user's job, unless we are root or SlurmUser."""
    slurm, view = SlurmCommands(own_jobs_only=True), SlurmView(written.number)
    try:
        cluster = slurm.cluster()
        view.cluster = cluster.name
        if cluster.stock_plugin_active:
            view.trial = describe_trial(cluster.stock_threshold)
        if located := locate(written):
            view.job, view.element, view.started = located
            view.listed = slurm.job(view.job)
        elif written.element is not None:
            raise SlingshotError(why_not_located(written))
    except SlurmError as error:
        if written.element is not None:
            raise SlurmError(f"only Slurm knows the raw id of {written}: {error}") from None
        view.error = str(error)
        return view
    if view.listed and os.geteuid() not in {view.listed.leader.owner, *cluster.admin_uids}:
        raise Refused(
            Code.NOT_OWNER,
            f"job {written} is another user's",
            remedy="you may ask only about your own jobs",
        )
    return view


def facts_for_rules(view: SlurmView) -> dict[str, object]:
    """What a daemon needs to say which rule the job matches. Nothing if that is still open."""
    if not view.listed or view.listed.unreadable:
        return {}
    job = view.listed.leader._replace(user=user_name(view.listed.leader.owner))
    if "," in job.partition + job.qos:  # Slurm has yet to choose
        return {}
    names = {
        key: printable(getattr(job, key), 100) for key in ("partition", "qos", "account", "user")
    }
    return names | {
        "owner": job.owner,
        "nodes": view.listed.nodes,
        "licences": view.listed.licences,
    }


def merge_steps(answers: list[Answer]) -> list[Step]:
    """Oldest first. A step that one daemon turned away and the next answered is one step."""
    events = [
        (str(one.server), event) for one in answers for event in one.document.get("events", ())
    ]
    steps: list[Step] = []
    latest: dict[tuple[int, str], Step] = {}
    for daemon, event in sorted(events, key=lambda pair: pair[1]["time"]):
        key = event["uid"], event["step"]
        step = latest.get(key)
        if not step or not _continues(step, daemon, event["time"]):
            step = latest[key] = Step(event["step"], event["uid"], event["nodes"], event["mode"])
            steps.append(step)
        granted, detail = event["outcome"] == ReplyStatus.GRANTED, event["detail"]
        record, reason = (detail, None) if granted else (None, detail)
        released = event.get("released") if granted else None
        waited = event.get("waited")
        step.attempts.append(
            Attempt(event["time"], daemon, event["outcome"], record, reason, released, waited)
        )
        step.granted |= granted
    return steps


def _continues(step: Step, daemon: str, time: float) -> bool:
    # A 0.2.0 daemon records each try of `run --wait`, all under one random key.
    if step.step.startswith("run-"):
        return True
    asked_before = any(attempt.daemon == daemon for attempt in step.attempts)
    return not asked_before and time - step.attempts[-1].time < _SAME_STEP_SECONDS
