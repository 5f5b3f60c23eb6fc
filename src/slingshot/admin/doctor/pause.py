"""Checks for a pause, and that the daemons and Slurm's licences agree about it."""

from collections.abc import Iterator

from slingshot.admin.doctor.background import Background
from slingshot.admin.doctor.facts import Facts, Unavailable
from slingshot.admin.findings import Finding, ok, warning
from slingshot.config import Address
from slingshot.errors import TryAgain
from slingshot.protocol.health import Document, describe_pause
from slingshot.slurm import reservation

_CHECK = "daemon.pause"
_RESUME = "run `slingshot-admin resume`"
_AGAIN = f"run `slingshot-admin pause` again, or {_RESUME}"


def pause_findings(facts: Facts, documents: dict[Address, Document]) -> list[Finding]:
    paused = {server: one["pause"] for server, one in documents.items() if one.get("pause")}
    findings = [
        warning(_CHECK, f"{server} is {describe_pause(pause)}", f"{_RESUME} when that is over")
        for server, pause in paused.items()
    ]
    for server in documents:
        if paused and server not in paused:
            findings.append(warning(_CHECK, f"{server} is not paused, unlike another", _AGAIN))
    return [*findings, *_licences(facts, bool(paused))] or [ok(_CHECK, "no daemon is paused")]


def _licences(facts: Facts, paused: bool) -> Iterator[Finding]:
    try:
        facts.slurm_settings()
        found = Background(reservation.read_reservations, "Slurm", facts.options.timeout).result()
    except (Unavailable, TryAgain):
        return  # other checks report that Slurm cannot be asked
    if not paused and found.ours is not None:
        detail = f"no daemon is paused, but the reservation {reservation.NAME} holds licensed jobs"
        yield warning(_CHECK, detail, _RESUME)
    elif paused and found.wanted and found.ours != found.wanted:
        yield warning(_CHECK, "licensed jobs are not held, so they start and fail", _AGAIN)
