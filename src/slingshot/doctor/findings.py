"""What a check has to say. `verify` reports in the same form."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple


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


def from_error(check: str, error: Exception, fallback: str) -> Finding:
    """Our errors read "problem; remedy". `fallback` is for those that know no remedy."""
    problem, _, remedy = str(error).rpartition("; ")
    if not problem or remedy.endswith("?"):
        return failure(check, str(error), fallback)
    return failure(check, problem, remedy)


def skipped(why: str, *checks: str) -> Iterator[Finding]:
    return (Finding(check, Status.SKIPPED, why) for check in checks)
