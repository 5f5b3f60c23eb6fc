"""Groups the rows of a job listing by job, so that a bad row costs only those it could be about."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from slingshot.errors import SlurmError
from slingshot.model import MAX_ID, UNREADABLE, Component, Job


class BadRow(NamedTuple):
    """A row that cannot be used, with as much of its identity as could be read."""

    problem: SlurmError
    id: int | None = None
    leader: int | None = None


def group_by_job(
    rows: Iterable[Component | BadRow], ids: Collection[int]
) -> tuple[dict[int, Job], list[BadRow]]:
    """Each of `ids` that a bad row may belong to gets a component in the state UNREADABLE.

    Raises SlurmError if there are only bad rows, and none is known to be about one of `ids`.
    """
    found: dict[int, list[Component]] = {job: [] for job in ids}
    bad: list[BadRow] = []
    any_readable = False
    for row in rows:
        if isinstance(row, BadRow):
            bad.append(row)
            continue
        any_readable = True
        if row.id in found:
            found[row.id].append(row)
        if row.leader != row.id and row.leader in found:
            found[row.leader].append(row)

    unknown = {job for row in bad for job in (row.id, row.leader) if job in found}
    if bad and not any_readable:
        # Nothing shows that this is a listing of our cluster's jobs at all.
        if not unknown:
            raise bad[0].problem
        unknown.update(found)
    elif any(None in (row.id, row.leader) for row in bad):
        unknown.update(job for job, parts in found.items() if _could_lack_a_row(job, parts))
    for job, parts in found.items():
        if job in unknown:
            parts.append(unreadable_part(job))
    return {job: Job(parts) for job, parts in found.items()}, bad


def unreadable_part(job: int) -> Component:
    return Component(job, job, owner=MAX_ID, state=UNREADABLE, nodes=0)


def _could_lack_a_row(job: int, parts: list[Component]) -> bool:
    """Whether one more row could turn a job that looks gone or ended into a running one."""
    own = next((part for part in parts if part.id == job), None)
    return own is None or (own.heterogeneous and not Job(parts).holds_nodes)


def unsigned(number: int | str) -> int:
    """Slurm prints some 32-bit ids as signed: uids, and job ids in a large federation."""
    return int(number) % 2**32
