"""Checks for a pause, and that the daemons and Slurm's licences agree about it."""

from slingshot.admin.findings import Finding, ok, warning
from slingshot.config import Address
from slingshot.protocol.health import Document, describe_pause
from slingshot.slurm.reservation import PAUSE, Reservations

_CHECK = "daemon.pause"
_RESUME = "run `slingshot-admin resume`"
_AGAIN = f"run `slingshot-admin pause` again, or {_RESUME}"


def pause_findings(documents: dict[Address, Document], found: Reservations | None) -> list[Finding]:
    paused = {server: one["pause"] for server, one in documents.items() if one.get("pause")}
    findings = [
        warning(_CHECK, f"{server} is {describe_pause(pause)}", f"{_RESUME} when that is over")
        for server, pause in paused.items()
    ]
    for server in documents:
        if paused and server not in paused:
            findings.append(warning(_CHECK, f"{server} is not paused, unlike another", _AGAIN))
    if found and not paused and PAUSE in found.ours:
        detail = f"no daemon is paused, but the reservation {PAUSE} holds licensed jobs"
        findings.append(warning(_CHECK, detail, _RESUME))
    elif found and paused and found.wanted and found.wanted not in found.ours.values():
        findings.append(
            warning(_CHECK, "licensed jobs are not held, so they start and fail", _AGAIN)
        )
    return findings or [ok(_CHECK, "no daemon is paused")]
