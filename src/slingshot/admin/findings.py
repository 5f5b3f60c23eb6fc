"""Runs one check of `doctor` or `verify`, and holds its result."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from slingshot.errors import SlingshotError


class Status(StrEnum):
    OK = "ok"
    INFO = "info"
    WARNING = "warning"
    FAILURE = "failure"  # it stops grants or sweeps
    SKIPPED = "skipped"  # the check could not be made, which is not a pass


class Finding(NamedTuple):
    status: Status
    detail: str
    remedy: str | None = None
    data: Mapping[str, object] | None = None
    check: str = ""  # its id, which `run_check` fills in

    def of(self, check: str) -> "Finding":
        return self._replace(check=check)


class Unavailable(Exception):
    """A check lacks something that it needs. Another check reports that, if it is a fault."""


Outcome = str | Finding | Iterable[Finding]  # a string is what a check saw as it passed

ok = partial(Finding, Status.OK)
info = partial(Finding, Status.INFO)
warning = partial(Finding, Status.WARNING)
failure = partial(Finding, Status.FAILURE)
skipped = partial(Finding, Status.SKIPPED)


def run_check(check: Callable[[], Outcome], *ids: str) -> list[Finding]:
    """A finding that names no id gets the first. Unavailable skips the ids that have none yet."""
    found: list[Finding] = []
    try:
        seen = check()
        seen = ok(seen) if isinstance(seen, str) else seen
        for finding in [seen] if isinstance(seen, Finding) else seen:
            found.append(finding.of(finding.check or ids[0]))
    except Unavailable as why:
        judged = {finding.check for finding in found}
        found += [skipped(str(why)).of(one) for one in ids if one not in judged]
    return found


def failed(findings: Iterable[Finding]) -> set[str]:
    return {finding.check for finding in findings if finding.status is Status.FAILURE}


def as_warning(finding: Finding) -> Finding:
    """For a failure that turns out to stop nothing. Other findings stay as they are."""
    return finding._replace(status=Status.WARNING) if finding.status is Status.FAILURE else finding


def from_error(error: Exception, fallback: str) -> Finding:
    """`fallback` is the remedy for an error that has none of its own."""
    if isinstance(error, SlingshotError) and error.remedy:
        return failure(error.problem, error.remedy)
    return failure(str(error), fallback)
