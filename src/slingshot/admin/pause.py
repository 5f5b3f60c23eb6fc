"""Pauses or resumes every daemon, and holds or frees the licences that go with that."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from slingshot.config import Address
from slingshot.environment import acting_user
from slingshot.errors import Code, Refused, SlingshotError, SlurmError
from slingshot.model import LICENCE
from slingshot.protocol.client import Client
from slingshot.protocol.health import Document, Replies, ask_all, is_ok, tell_all
from slingshot.protocol.wire import Message
from slingshot.slurm import reservation
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.reservation import OUTAGE, PAUSE
from slingshot.slurm.run import Rejected
from slingshot.text import counted, printable

_NO_LICENCES = (
    f"Slurm has no {LICENCE} licences, so jobs with --hwcoll=require will start, and their steps "
    "will fail once they have waited for require_wait. To keep them queued, hold them (scontrol "
    "hold JOB), or stop their partition (scontrol update PartitionName=NAME State=DOWN), until you "
    "resume. With the licence and job_submit.lua, pause does that for you: see docs/policy.md"
)
_CANNOT_CHECK = "0.2."  # this release resumes whatever state the fabric manager is in
_SWEEP_SECONDS = 30


@dataclass
class Outcome:
    done: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def pause(client: Client, reason: str) -> Outcome:
    """Licences first, so that no licensed job starts only to be refused."""
    outcome, fields = Outcome(), {"reason": reason}
    try:
        _require_admin()
        fields["reserved"] = str(int(_hold_licences(outcome)))
    except Refused:
        raise
    except SlingshotError as error:
        outcome.failures.append(f"licensed jobs are not held, and may start and fail: {error}")
    confirmed = _report(outcome, _tell(client, client.servers, "pause", **fields), "is paused")
    stored = [server for server, reply in confirmed.items() if "not_stored" not in reply]
    if len(stored) > 1:
        # If one of these is later seen without the pause, it has heard a resume.
        _tell(client, stored, "pause", **fields, peers=",".join(map(str, stored)))
    return outcome


def resume(client: Client, force: bool = False) -> Outcome:
    """Licences last, and only once no daemon would refuse their jobs."""
    outcome = Outcome()
    with suppress(SlurmError):  # the daemons check for themselves
        _require_admin()
    replies = {} if force else _resume_if_fm_answers(client, outcome)
    if outcome.failures:
        return outcome
    rest = [server for server in client.servers if server not in replies]
    replies |= _tell(client, rest, "resume", force=1)
    confirmed = _report(outcome, replies, "is not paused")
    try:
        if len(confirmed) < len(replies):
            if reservation.exists(PAUSE):
                outcome.failures.append(
                    "licensed jobs stay pending, as a daemon may still be paused; to go on without "
                    "it, name the others with --server"
                )
        elif all("outage" in reply for reply in confirmed.values()):
            _leave_licences_to_the_daemons(outcome)
        else:
            for name in filter(reservation.free_licences, (PAUSE, OUTAGE)):
                outcome.done.append(f"Deleted the reservation {name}: licensed jobs can start.")
    except SlingshotError as error:
        outcome.failures.append(f"licensed jobs may still be held by {PAUSE}: {error}")
    return outcome


def _resume_if_fm_answers(client: Client, outcome: Outcome) -> Replies:
    """Adds a failure if no daemon reaches it. Leaves out those that have yet to be resumed."""
    old = {
        answer.server: answer.document
        for answer in ask_all(client, "status")
        if answer.document.get("version", "").startswith(_CANNOT_CHECK)
    }
    replies = _tell(client, (server for server in client.servers if server not in old), "resume")
    problems = {
        server: reply.get("reason")
        for server, reply in replies.items()
        if isinstance(reply, dict) and reply.get("code") == Code.FM_ERROR
    }
    is_reached = any(map(is_ok, replies.values()))
    if not (is_reached or problems):
        problems = {one: why for one in old if (why := _check_by_sweep(client, one, old[one]))}
        is_reached = len(problems) < len(old)
    lines = [f"{server} cannot use the fabric manager: {why}" for server, why in problems.items()]
    if lines and not is_reached:
        outcome.failures += [*lines, "so nothing was resumed; `resume --force` skips this check"]
    else:
        outcome.warnings += lines
    return {server: reply for server, reply in replies.items() if server not in problems}


def _check_by_sweep(client: Client, server: Address, before: Document) -> str | None:
    """An old daemon sweeps when it is resumed. If that fails, it is paused again."""
    if (error := _last_fm_error(before)) or not (before["pause"] and before.get("sweep")):
        return error
    give_up = time.monotonic() + _SWEEP_SECONDS
    with suppress(SlingshotError):  # it is told again, and its silence is reported then
        client.ask_server(server, "resume")
        while (status := client.document(server, "status"))["sweep"] == before["sweep"]:
            if time.monotonic() > give_up:
                break
            time.sleep(0.1)
        is_late = status["sweep"] == before["sweep"]
        if error := "its sweep takes too long" if is_late else _last_fm_error(status):
            client.ask_server(server, "pause", reason=before["pause"]["reason"])
    return error


def _last_fm_error(status: Document) -> str | None:
    sweep = status.get("sweep", {})
    error: str | None = status.get("fm_error") or (sweep.get("only_fm_failed") and sweep["error"])
    return error


def _leave_licences_to_the_daemons(outcome: Outcome) -> None:
    found = reservation.read_reservations()
    if found.ours and found.wanted:
        reservation.reserve_licences(OUTAGE, found)
        outcome.done.append(
            f"The reservation {OUTAGE} holds licensed jobs until the fabric manager answers."
        )
    else:
        reservation.free_licences(PAUSE)


def _require_admin() -> None:
    """Slurm's operators could change the reservation, but no daemon would follow."""
    if os.geteuid() and os.geteuid() not in SlurmCommands(own_jobs_only=True).cluster().admin_uids:
        raise Refused(Code.NOT_ADMIN, "only root and SlurmUser may pause and resume")


def _hold_licences(outcome: Outcome) -> bool:
    """Returns whether the pause has a reservation."""
    found = reservation.read_reservations()
    if not found.totals:
        outcome.warnings.append(_NO_LICENCES)
        return False
    try:
        reservation.reserve_licences(PAUSE, found)
    except Rejected:  # a daemon, or another pause, may just have changed a reservation
        reservation.reserve_licences(PAUSE, found := reservation.read_reservations())
    if found.wanted:
        held = counted(found.wanted.total(), f"{LICENCE} licence")
        outcome.done.append(f"The reservation {PAUSE} holds {held}, so their jobs wait.")
    for name, licences in found.others.items():
        outcome.warnings.append(
            f"the reservation {printable(name)} has {counted(licences.total(), 'licence')}, so "
            "jobs can still start with them, within it or ahead of it, and fail; hold those jobs, "
            "or take the licences out of it and pause again"
        )
    return bool(found.wanted)


def _tell(client: Client, servers: Iterable[Address], op: str, **fields: Any) -> Replies:
    return tell_all(client, servers, op, user=acting_user(), **fields)


def _report(outcome: Outcome, replies: Replies, state: str) -> dict[Address, Message]:
    """Returns the replies of those that did as they were told."""
    confirmed = {}
    for server, reply in replies.items():
        if isinstance(reply, SlingshotError):
            outcome.failures.append(f"{server} may have missed the request: {reply}")
        elif not is_ok(reply):
            outcome.failures.append(f"{server} did not confirm: {reply.get('reason')}")
        else:
            confirmed[server] = reply
            outcome.done.append(f"The daemon at {server} {state}.")
            if problem := reply.get("not_stored"):
                outcome.warnings.append(f"a restart of {server} would undo this: {problem}")
    return confirmed
