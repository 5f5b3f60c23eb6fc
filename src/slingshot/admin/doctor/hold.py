"""Checks that licensed jobs are held during an outage or a pause, and only then."""

from contextlib import suppress

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, ok, skipped, warning
from slingshot.config import Address
from slingshot.errors import TryAgain
from slingshot.protocol.health import Document, describe_pause, judge_sweeps
from slingshot.slurm.reservation import OUTAGE, OUTAGE_SECONDS, PAUSE, Reservations
from slingshot.text import printable

_NONE_NEEDED = ok("no licensed job is held for an outage")
_RESUME = "run `slingshot-admin resume`"
_AGAIN = f"run `slingshot-admin pause` again, or {_RESUME}"


def hold_finding(
    facts: Facts, documents: dict[Address, Document], found: Reservations | None
) -> Finding:
    config = facts.valid_config
    if config and config.slurmrestd_url and not (found and OUTAGE in found.ours):
        with suppress(TryAgain):
            if not facts.ask("Slurm", facts.slurm.licences):
                return _NONE_NEEDED
            detail = "a daemon that reads slurmrestd cannot hold licensed jobs in an outage"
            remedy = "run `slingshot-admin pause` in an outage, or do without slurmrestd_url"
            return warning(detail, remedy)
    if not found:
        return skipped("needs `scontrol show reservations`")
    return judge_hold(list(documents.values()), found)


def judge_hold(documents: list[Document], found: Reservations) -> Finding:
    if OUTAGE in found.ours:
        detail = f"the reservation {OUTAGE} keeps licensed jobs pending"
        if documents and all(document.get("fm_error") for document in documents):
            remedy = "mend the fabric manager, or the way to it; the daemon then lifts the hold"
            return warning(f"{detail}, as the fabric manager is down", remedy)
        remedy = (
            "once the fabric manager answers, start the daemon or run `slingshot-admin cleanup`"
        )
        return warning(f"{detail} since an outage of the fabric manager", remedy)
    if found.totals and PAUSE not in found.ours and documents and all(map(_is_overdue, documents)):
        detail = "the fabric manager is down, but no daemon has held the licensed jobs"
        cause = "the daemon's log says why, such as that Slurm denies it reservations"
        if not found.wanted:
            cause = f"take the licences out of {printable(', '.join(found.others))}"
        return warning(detail, f"{cause}; `slingshot-admin pause` holds them too")
    return _NONE_NEEDED


def _is_overdue(document: Document) -> bool:
    """An outage is noticed by the first sweep that fails, if not before."""
    _, age = judge_sweeps(document)
    return bool(document.get("fm_error")) and age > document["cleanup_period"] + 2 * OUTAGE_SECONDS


def pause_findings(documents: dict[Address, Document], found: Reservations | None) -> list[Finding]:
    paused = {server: one["pause"] for server, one in documents.items() if one.get("pause")}
    findings = [
        warning(f"{server} is {describe_pause(pause)}", f"{_RESUME} when that is over")
        for server, pause in paused.items()
    ]
    for server in documents:
        if paused and server not in paused:
            findings.append(warning(f"{server} is not paused, unlike another", _AGAIN))
    if found and not paused and PAUSE in found.ours:
        detail = f"no daemon is paused, but the reservation {PAUSE} holds licensed jobs"
        findings.append(warning(detail, _RESUME))
    elif found and paused and found.wanted and found.wanted not in found.ours.values():
        findings.append(warning("licensed jobs are not held, so they start and fail", _AGAIN))
    return findings or [ok("no daemon is paused")]
