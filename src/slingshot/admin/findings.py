"""The result of one check by `doctor` or `verify`."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from slingshot.errors import SlingshotError


class Status(StrEnum):
    OK = "ok"
    INFO = "info"
    WARNING = "warning"
    FAILURE = "failure"  # it stops grants or sweeps
    SKIPPED = "skipped"  # the check could not be made, which is not a pass


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    remedy: str | None = None
    data: Mapping[str, object] | None = None


def ok(check: str, detail: str, data: Mapping[str, object] | None = None) -> Finding:
    return Finding(check, Status.OK, detail, None, data)


def warning(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check, Status.WARNING, detail, remedy)


def failure(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check, Status.FAILURE, detail, remedy)


def as_warning(finding: Finding) -> Finding:
    """For a failure that turns out to stop nothing. Other findings stay as they are."""
    return finding._replace(status=Status.WARNING) if finding.status is Status.FAILURE else finding


def from_error(check: str, error: Exception, fallback: str) -> Finding:
    """`fallback` is the remedy for an error that has none of its own."""
    if isinstance(error, SlingshotError) and error.remedy:
        return failure(check, error.problem, error.remedy)
    return failure(check, str(error), fallback)


def skipped(why: str, *checks: str) -> Iterator[Finding]:
    return (Finding(check, Status.SKIPPED, why) for check in checks)
