"""Asks every daemon at once, and says how each is doing."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slingshot.client import Client
from slingshot.config import Address
from slingshot.errors import SlingshotError
from slingshot.logs import printable

# A sweep that is merely slow is not worth a warning.
_OVERDUE_PERIODS = 3
_OVERDUE_SECONDS = 60


class Answer(NamedTuple):
    server: Address
    document: dict[str, Any]  # empty if there is an error
    error: str | None = None


@dataclass
class DaemonHealth:
    """The fields are keys of `status --json`. What a daemon did not tell us is None."""

    address: str
    state: str  # "ok", "impaired" or "unreachable"
    problems: list[str] = field(default_factory=list)
    cluster: str | None = None
    version: str | None = None
    uptime_seconds: float | None = None
    last_good_sweep_age_seconds: float | None = None
    queued_releases: int | None = None


def ask_all(client: Client, op: str, **fields: object) -> list[Answer]:
    def ask(server: Address) -> Answer:
        try:
            return Answer(server, client.document(server, op, **fields))
        except SlingshotError as error:
            return Answer(server, {}, str(error))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(ask, dict.fromkeys(client.servers)))


def why_not_granting(document: dict[str, Any]) -> str | None:
    if document["stock_plugin_active"]:
        return "Slurm's own plugin still has fm_url in SwitchParameters"
    reason: str | None = document["disabled"]
    return reason


def health_of(answer: Answer) -> DaemonHealth:
    if answer.error:
        return DaemonHealth(str(answer.server), "unreachable", [answer.error])
    document = answer.document
    # Ages are by the daemon's own clock, which may differ from ours.
    now, last_good = document["now"], document.get("sweep", {}).get("last_good")
    problems = [printable(problem, 600) for problem in _problems(document)]
    return DaemonHealth(
        str(answer.server),
        "impaired" if problems else "ok",
        problems,
        document["cluster"],
        document["version"],
        round(now - document["started"], 1),
        round(now - last_good, 1) if last_good else None,
        document.get("queued_releases"),
    )


def _problems(document: dict[str, Any]) -> Iterator[str]:
    if reason := why_not_granting(document):
        yield f"it grants nothing: {reason}"
    if not (sweep := document.get("sweep")):
        return
    waited = document["now"] - (sweep["last_good"] or document["started"])
    if sweep["error"]:
        yield f"its last sweep failed: {sweep['error']}"
    elif waited > _OVERDUE_PERIODS * document["cleanup_period"] + _OVERDUE_SECONDS:
        yield "its sweep is overdue; see its log"
    if document["fm_error"] not in (None, sweep["error"]):
        yield f"it cannot register jobs: {document['fm_error']}"
