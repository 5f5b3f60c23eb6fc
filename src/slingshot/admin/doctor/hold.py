"""Checks that licensed jobs are held while the fabric manager is down, and only then."""

from contextlib import suppress

from slingshot.admin.doctor.background import Background
from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, Status, ok, warning
from slingshot.config import Address
from slingshot.errors import TryAgain
from slingshot.protocol.health import Document, judge_sweeps
from slingshot.slurm.reservation import OUTAGE, OUTAGE_SECONDS, PAUSE, Reservations
from slingshot.text import printable

_CHECK = "daemon.hold"
_NONE_NEEDED = ok(_CHECK, "no licensed job is held for an outage")


def hold_finding(
    facts: Facts, documents: dict[Address, Document], found: Reservations | None
) -> Finding:
    config = facts.valid_config
    if config and config.slurmrestd_url and not (found and OUTAGE in found.ours):
        with suppress(TryAgain):
            if not Background(facts.slurm.licences, "Slurm", facts.options.timeout).result():
                return _NONE_NEEDED
            detail = "a daemon that reads slurmrestd cannot hold licensed jobs in an outage"
            remedy = "run `slingshot-admin pause` in an outage, or do without slurmrestd_url"
            return warning(_CHECK, detail, remedy)
    if not found:
        return Finding(_CHECK, Status.SKIPPED, "needs `scontrol show reservations`")
    return judge_hold(list(documents.values()), found)


def judge_hold(documents: list[Document], found: Reservations) -> Finding:
    if OUTAGE in found.ours:
        detail = f"the reservation {OUTAGE} keeps licensed jobs pending"
        if documents and all(document.get("fm_error") for document in documents):
            remedy = "mend the fabric manager, or the way to it; the daemon then lifts the hold"
            return warning(_CHECK, f"{detail}, as the fabric manager is down", remedy)
        remedy = (
            "once the fabric manager answers, start the daemon or run `slingshot-admin cleanup`"
        )
        return warning(_CHECK, f"{detail} since an outage of the fabric manager", remedy)
    if found.totals and PAUSE not in found.ours and documents and all(map(_is_overdue, documents)):
        detail = "the fabric manager is down, but no daemon has held the licensed jobs"
        cause = "the daemon's log says why, such as that Slurm denies it reservations"
        if not found.wanted:
            cause = f"take the licences out of {printable(', '.join(found.others))}"
        return warning(_CHECK, detail, f"{cause}; `slingshot-admin pause` holds them too")
    return _NONE_NEEDED


def _is_overdue(document: Document) -> bool:
    """An outage is noticed by the first sweep that fails, if not before."""
    _, age = judge_sweeps(document)
    return bool(document.get("fm_error")) and age > document["cleanup_period"] + 2 * OUTAGE_SECONDS
