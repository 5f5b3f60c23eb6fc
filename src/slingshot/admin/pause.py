"""Pauses or resumes every daemon, and holds or frees the licences that go with that."""

import os
from dataclasses import dataclass, field
from typing import Any

from slingshot.concurrency.fan_out import fan_out
from slingshot.config import Address
from slingshot.errors import Code, Refused, SlingshotError
from slingshot.model import LICENCE
from slingshot.protocol.client import Client
from slingshot.protocol.wire import ReplyStatus
from slingshot.slurm import reservation
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.plugstack import MAX_SERVERS
from slingshot.text import counted, printable

_NO_LICENCES = (
    f"Slurm has no {LICENCE} licences, so jobs with --hwcoll=require will start, and their steps "
    "will fail. To keep them queued, hold them (scontrol hold JOB), or stop their partition "
    "(scontrol update PartitionName=NAME State=DOWN), until you resume. With the licence and "
    "job_submit.lua, pause does that for you: see docs/policy.md"
)


@dataclass
class Outcome:
    done: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def pause(client: Client, reason: str) -> Outcome:
    """Licences first, so that no licensed job starts only to be refused."""
    outcome = Outcome()
    try:
        _require_admin()
        _hold_licences(outcome)
    except Refused:
        raise
    except SlingshotError as error:
        outcome.failures.append(f"licensed jobs are not held, and may start and fail: {error}")
    _tell_daemons(client, outcome, "pause", "is paused", reason=reason)
    return outcome


def resume(client: Client) -> Outcome:
    """Licences last, and only once no daemon would refuse their jobs."""
    outcome = Outcome()
    all_heard = _tell_daemons(client, outcome, "resume", "is not paused")
    try:
        _require_admin()
        if all_heard and reservation.free_licences():
            outcome.done.append(
                f"Deleted the reservation {reservation.NAME}: licensed jobs can start."
            )
        elif not all_heard and reservation.read_reservations().ours is not None:
            outcome.failures.append(
                "licensed jobs stay pending, as a daemon may still be paused; to go on without "
                "it, name the others with --server"
            )
    except Refused:
        raise
    except SlingshotError as error:
        outcome.failures.append(f"licensed jobs may still be held by {reservation.NAME}: {error}")
    return outcome


def _require_admin() -> None:
    """Slurm's operators could change the reservation, but no daemon would follow."""
    if os.geteuid() and os.geteuid() not in SlurmCommands(own_jobs_only=True).cluster().admin_uids:
        raise Refused(Code.NOT_ADMIN, "only root and SlurmUser may pause and resume")


def _hold_licences(outcome: Outcome) -> None:
    found = reservation.read_reservations()
    if not found.totals:
        outcome.warnings.append(_NO_LICENCES)
        return
    reservation.reserve_licences(found)
    if found.wanted:
        held = counted(found.wanted.total(), f"{LICENCE} licence")
        outcome.done.append(f"The reservation {reservation.NAME} holds {held}, so their jobs wait.")
    for name, licences in found.others.items():
        outcome.warnings.append(
            f"the reservation {printable(name)} has {counted(licences.total(), 'licence')}, so "
            "jobs can still start with them, within it or ahead of it, and fail; hold those jobs, "
            "or take the licences out of it and pause again"
        )


def _tell_daemons(client: Client, outcome: Outcome, op: str, state: str, **fields: Any) -> bool:
    """Returns whether all of them did as they were told."""

    def tell(server: Address) -> bool:
        try:
            reply = client.ask_server(server, op, **fields)
        except SlingshotError as error:
            outcome.failures.append(f"{server} may have missed the request: {error}")
            return False
        if reply["status"] != ReplyStatus.OK:
            outcome.failures.append(f"{server} did not confirm: {reply.get('reason')}")
            return False
        outcome.done.append(f"The daemon at {server} {state}.")
        if problem := reply.get("not_stored"):
            outcome.warnings.append(f"a restart of {server} would undo this: {problem}")
        return True

    return all(fan_out(tell, dict.fromkeys(client.servers), MAX_SERVERS).values())
