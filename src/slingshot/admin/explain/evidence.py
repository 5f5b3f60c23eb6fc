"""Collects what Slurm shows this user of a job, and what the daemons remember of its time."""

from dataclasses import dataclass, field

from slingshot.errors import Code, Refused, SlingshotError, SlurmError, TryAgain
from slingshot.history.marks import Mark, Period, Span, gaps_in, spans_of
from slingshot.history.rows import Run
from slingshot.protocol.client import Client
from slingshot.protocol.health import Answer, ask_all
from slingshot.protocol.wire import ReplyStatus
from slingshot.slurm.job_ids import WrittenJob, why_not_located
from slingshot.slurm.job_view import SlurmView
from slingshot.text import printable, user_name

_LOOKUP_SECONDS = 6  # for a daemon to ask Slurm, which may include a slow sacct
# srun tries its daemons within timeout_ms. The same step id much later is from another run.
_SAME_STEP_SECONDS = 30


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


@dataclass
class Coverage:
    """What befell the histories and the service. The fields are keys of `explain --json`."""

    since: float
    until: float
    gaps: list[Span]
    outages: list[Span]
    pauses: list[Span]


def widest_view(own: SlurmView, written: WrittenJob, client: Client | None) -> SlurmView:
    """An operator gets a daemon's view. For anybody else, another user's job raises Refused."""
    view, words = own, []
    if client and not (own.error or own.sees_all) and (own.is_anothers or own.owner is None):
        answers = ask_all(client, "look_up", job=str(written), timeout=_LOOKUP_SECONDS)
        words = [answer.document for answer in answers if not answer.error]
    if views := [SlurmView.from_document(word["view"]) for word in words if word["view"]]:
        view = min(views, key=lambda one: bool(one.error))
        view = own if view.error and own.listed else view
    elif any(word["sees_all"] is None for word in words) and (own.is_anothers or not own.job):
        raise TryAgain("the daemon could not tell in time whether you are an operator")
    elif own.is_anothers:
        doubt = "" if words else ", as no daemon has said whether you are an operator"
        remedy = f"you may ask only about your own jobs{doubt}"
        raise Refused(Code.NOT_OWNER, f"job {written} is another user's", remedy=remedy)
    if view.job:
        return view
    if view.error:
        raise SlurmError(f"only Slurm knows the raw id of {written}: {view.error}")
    raise SlingshotError(why_not_located(written))


def ask_daemons(view: SlurmView, client: Client) -> list[Answer]:
    since = 0 if view.is_pending else int(view.started or 0)
    return ask_all(client, "explain", job=view.job, since=since, **_facts_for_rules(view))


def _facts_for_rules(view: SlurmView) -> dict[str, object]:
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


def coverage_of(view: SlurmView, run: Run | None, answers: list[Answer]) -> Coverage | None:
    """For a job that nobody knows, of the whole history. None if no daemon tells, as in 0.2.0."""
    documents = [answer.document for answer in answers if "marks" in answer.document]
    if not documents or view.is_pending:
        return None
    marks = [Mark(*row[:3]) for document in documents for row in document["marks"]]
    now = max(document["now"] for document in documents)
    since, until = min(document["history_since"] for document in documents), now
    if view.started:
        since, until = view.started + 1, view.ended or now  # Slurm rounds the start down
    elif run:
        since, until = run.first_seen, run.ran_until or run.last_seen
    until = max(since, until)
    return Coverage(
        since,
        until,
        gaps_in(marks, since, until, now),
        spans_of(marks, Period.OUTAGE, since, until),
        spans_of(marks, Period.PAUSED, since, until),
    )


def is_complete(coverage: Coverage | None, answers: list[Answer]) -> bool:
    """Whether a step that was answered in that time is sure to be in one of the answers."""
    are_recording = all(answer.document.get("is_recording") for answer in answers)
    return coverage is not None and not coverage.gaps and are_recording
