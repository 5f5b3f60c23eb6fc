"""Asks every daemon at once, and judges how each is doing, for `status` and `doctor` alike."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from slingshot.concurrency.fan_out import fan_out
from slingshot.config import Address
from slingshot.errors import Code, Namesake, SlingshotError
from slingshot.model import Waiting
from slingshot.protocol.client import Client
from slingshot.protocol.wire import Message, ReplyStatus
from slingshot.slurm.plugstack import MAX_SERVERS
from slingshot.text import printable, user_name

_OVERDUE_PERIODS = 3
_MIN_OVERDUE_SECONDS = 5  # so that a very short cleanup_period still leaves time for a sweep

_AWAITED: dict[str, str] = {
    Code.FM_ERROR: "the fabric manager",
    Code.SLURM_ERROR: "Slurm",
    Code.TOO_SLOW: "a slow Slurm or fabric manager",
    Code.POOL_FULL: "room in the pool",
    Code.PAUSED: "the end of the pause",
    Code.BUSY: "a busy daemon",
    Code.QUEUED: "earlier steps to be served",
}

Document = dict[str, Any]
Replies = dict[Address, Message | SlingshotError]


class State(StrEnum):
    OK = auto()
    PAUSED = auto()
    IMPAIRED = auto()
    UNREACHABLE = auto()


class Sweeps(Enum):
    GOOD = auto()
    NONE_YET = auto()
    UNREPORTED = auto()  # the daemon does not sweep, or does not tell us
    PAUSED = auto()  # they fail for want of the fabric manager, which a pause excuses
    FAILED = auto()
    OVERDUE = auto()


class Answer(NamedTuple):
    server: Address
    document: Document  # empty if there is an error
    error: str | None = None


@dataclass
class WaitingStep:
    """The fields are keys of `status --json` and `explain --json`."""

    job: int
    step: str
    uid: int
    seconds: float
    seconds_left: float
    code: str
    daemon: str


@dataclass
class DaemonHealth:
    """The fields are keys of `status --json`. What a daemon did not tell us is None."""

    address: str
    state: State
    problems: list[str] = field(default_factory=list)
    cluster: str | None = None
    version: str | None = None
    uptime_seconds: float | None = None
    last_good_sweep_age_seconds: float | None = None
    queued_releases: int | None = None
    pause: Document | None = None  # reason, since, uid and user
    waiting: list[WaitingStep] | None = None  # only the oldest, if there are many
    waiting_by_cause: dict[str, int] | None = None


def ask_all(client: Client, op: str, **fields: object) -> list[Answer]:
    def ask(server: Address) -> Answer:
        try:
            return Answer(server, client.document(server, op, **fields))
        except SlingshotError as error:
            return Answer(server, {}, str(error))

    return list(fan_out(ask, dict.fromkeys(client.servers), MAX_SERVERS).values())


def tell_all(client: Client, servers: Iterable[Address], op: str, **fields: Any) -> Replies:
    def tell(server: Address) -> Message | SlingshotError:
        try:
            return client.ask_server(server, op, **fields)
        except SlingshotError as error:
            return error

    return fan_out(tell, dict.fromkeys(servers), MAX_SERVERS)


def is_ok(reply: Message | SlingshotError) -> bool:
    return isinstance(reply, dict) and reply["status"] == ReplyStatus.OK


def describe_pause(pause: Document) -> str:
    since = time.strftime("%Y-%m-%d %H:%M", time.localtime(pause["since"]))
    user = pause.get("user") or user_name(pause["uid"])
    return printable(f"paused since {since} by {user}: {pause['reason']}", 600)


def awaited(code: str) -> str:
    """Completes "it waits for"."""
    return _AWAITED.get(code) or printable(code, 40)


def waiting_in(answer: Answer) -> list[WaitingStep]:
    """Oldest first. A later release's daemon may send more keys."""
    return [
        WaitingStep(**{key: row[key] for key in Waiting._fields}, daemon=str(answer.server))
        for row in answer.document.get("waiting", ())
    ]


def is_overdue(age: float, period: float) -> bool:
    """Of a sweep, `age` seconds after the last. The alert SlingshotSweepStale has the same rule."""
    return age > max(_OVERDUE_PERIODS * period, _MIN_OVERDUE_SECONDS)


def namesake_of(document: Document) -> Namesake | None:
    strangers = document.get("strangers")
    return Namesake(document["cluster"] or "the same", strangers) if strangers else None


def judge_sweeps(document: Document) -> tuple[Sweeps, float]:
    """The verdict, and the seconds since the last good sweep or else since the daemon started."""
    sweep = document.get("sweep") or {}
    age = document["now"] - (sweep.get("last_good") or document["started"])
    if not sweep:
        return Sweeps.UNREPORTED, age
    if sweep["error"] and document.get("pause") and sweep["only_fm_failed"]:
        return Sweeps.PAUSED, age
    if sweep["error"]:
        return Sweeps.FAILED, age
    if is_overdue(age, document["cleanup_period"]):
        return Sweeps.PAUSED if document.get("pause") else Sweeps.OVERDUE, age
    return Sweeps.GOOD if sweep["last_good"] else Sweeps.NONE_YET, age


def health_of(answer: Answer) -> DaemonHealth:
    if answer.error:
        return DaemonHealth(str(answer.server), State.UNREACHABLE, [answer.error])
    document = answer.document
    # Ages are by the daemon's own clock, which may differ from ours.
    now, last_good = document["now"], document.get("sweep", {}).get("last_good")
    problems = [printable(problem, 600) for problem in _problems(document)]
    return DaemonHealth(
        str(answer.server),
        State.IMPAIRED if problems else State.PAUSED if document.get("pause") else State.OK,
        problems,
        document["cluster"],
        document["version"],
        round(now - document["started"], 1),
        round(now - last_good, 1) if last_good else None,
        document.get("queued_releases"),
        document.get("pause"),
        waiting_in(answer) if "waiting" in document else None,
        document.get("waiting_by_cause"),
    )


def pending_changes(document: Document) -> Iterator[tuple[str, str]]:
    """What has been changed on the daemon's disk but is not in force, each with a remedy."""
    reload = document.get("reload", {})
    if error := reload.get("error"):
        yield (
            f"it refused a reload, and keeps its earlier settings: {error}",
            "then reload",
        )
    if keys := reload.get("needs_restart"):
        yield f"it needs a restart to change {', '.join(keys)}", "restart that daemon"
    if error := document.get("certificate_error"):
        yield f"it uses its last good client certificate: {error}", "fix that before a restart"


def _problems(document: Document) -> Iterator[str]:
    yield from (problem for problem, _ in pending_changes(document))
    if reason := document["disabled"]:
        yield f"it grants nothing: {reason}"
    if namesake := namesake_of(document):
        yield str(namesake)
    verdict, _ = judge_sweeps(document)
    if verdict is Sweeps.FAILED:
        yield f"its last sweep failed: {document['sweep']['error']}"
    elif verdict is Sweeps.OVERDUE:
        yield "its sweep is overdue; see its log"
    known = None, document.get("sweep", {}).get("error")
    if document.get("fm_error") not in known and not document.get("pause"):
        yield f"it cannot register jobs: {document['fm_error']}"
    if error := document.get("history", {}).get("error"):
        yield f"it cannot keep its history, though grants still work: {error}"
