"""With admin_comment=yes, adds each job's outcome to its AdminComment, on a thread of its own."""

import re
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass

from slingshot.concurrency.runtime import SYSTEM
from slingshot.core.service import Service
from slingshot.errors import SlingshotError
from slingshot.events import Event, StepAnswered
from slingshot.history.rows import NOT_A_JOB
from slingshot.logs import Trouble
from slingshot.model import RecordName
from slingshot.slurm import admin_comment
from slingshot.slurm.admin_comment import CommentedJob
from slingshot.text import printable

MAX_JOBS = 10_000
MAX_WAITING_PER_USER = 2000
# Each round costs slurmctld a query, and each change its write lock.
_ROUND_SECONDS = 0.5
# slurmctld reports a job's end to slurmdbd a little later, and that report replaces the comment.
_RETRY_SECONDS = 6
_GIVE_UP_SECONDS = 300
_MAX_REASON = 160

_OURS = re.compile(r"\[hwcoll: [^][]*\]")
_GRANT = re.compile(r"\[hwcoll: granted [^][]*-[0-9]+(?:-r([0-9]{1,10}))?\]")
# These would end our part, or a field of `sacct --parsable`, or be changed by sacctmgr.
_UNSAFE = str.maketrans("[]|\\", "()//", "'\"")


@dataclass
class _Note:
    text: str
    due: float
    expiry: float
    saw_end: bool = False
    has_failed: bool = False


def note_for(event: StepAnswered, addrs: int) -> str:
    if event.outcome == "granted":
        text = f"granted {addrs} address(es) as {event.detail}"
    else:
        text = f"refused, {event.outcome}: {printable(event.detail, _MAX_REASON)}"
    return f"[hwcoll: {text.translate(_UNSAFE)}]"


def with_note(job: CommentedJob, note: str) -> str:
    """The job's comment with `note` in place of our earlier one, or else at its end."""
    # A run that has been granted stays so, whatever a later step or another daemon met.
    granted = _GRANT.search(job.comment)
    if granted and int(granted[1] or 0) == job.restarts and not _GRANT.fullmatch(note):
        return job.comment
    if _OURS.search(job.comment):
        return _OURS.sub(lambda _: note, job.comment, count=1)
    return f"{job.comment} {note}" if job.comment else note


class Comments:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._trouble = Trouble("setting a job's AdminComment")
        self._changed = threading.Condition()
        self._waiting: dict[int, dict[int, _Note]] = {}  # by uid and job
        # By uid and job, the latest outcome: a record's name, or the code of a refusal.
        self._noted: OrderedDict[tuple[int, int], RecordName | str] = OrderedDict()

    def start(self) -> None:
        self._service.events.subscribers.append(self._on_event)
        SYSTEM.spawn(self._run, "comments")

    def _on_event(self, event: Event) -> None:
        if not (self._service.config.admin_comment and isinstance(event, StepAnswered)):
            return
        if event.outcome == "skipped" or event.outcome in NOT_A_JOB:
            return
        facts, uid, now = event.facts, event.request.uid, time.monotonic()
        name, addrs = (facts.name, facts.limit) if facts else (None, 0)
        if event.outcome == "granted" and not facts:
            # A lease can serve a job's first grant, if its registration outlasted the first step.
            cluster, lease = self._service.cluster, self._service.runs.slot(event.request.job)
            if not (cluster and lease):
                return
            name, addrs = RecordName(cluster.name, lease.job, lease.run), lease.addrs
        job = name.job if name else event.request.job
        with self._changed:
            before, waiting = self._noted.get((uid, job)), self._waiting.setdefault(uid, {})
            is_granted = isinstance(before, RecordName) and name in (None, before)
            if is_granted or before == event.outcome or len(waiting) >= MAX_WAITING_PER_USER:
                return
            self._noted[uid, job] = name if name and event.outcome == "granted" else event.outcome
            if len(self._noted) > MAX_JOBS:
                self._noted.popitem(last=False)
            # The next daemon may be writing its grant now, and we would write over that.
            due = now if event.is_final else now + _RETRY_SECONDS
            waiting[job] = _Note(note_for(event, addrs), due, now + _GIVE_UP_SECONDS)
            self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: any(self._waiting.values()))
                now = time.monotonic()
                due = {
                    (uid, job): note
                    for uid, notes in self._waiting.items()
                    for job, note in notes.items()
                    if note.due <= now
                }
            if due:
                self._write_all(due)
            time.sleep(_ROUND_SECONDS)

    def _write_all(self, notes: dict[tuple[int, int], _Note]) -> None:
        done = set()
        try:
            listed = admin_comment.read_comments({job for _, job in notes})
            for (uid, number), note in notes.items():
                # Anybody can be refused for any job id, but only its owner's outcome is the job's.
                job = listed.get(number)
                if not job or job.owner != uid or self._write(job, note):
                    done.add((uid, number))
        except Exception as error:
            self._trouble.report(error)
        with self._changed:
            now = time.monotonic()
            for (uid, number), note in notes.items():
                note.due = now + _RETRY_SECONDS
                is_over = (uid, number) in done or now > note.expiry
                if is_over and self._waiting[uid].get(number) is note:
                    del self._waiting[uid][number]

    def _write(self, job: CommentedJob, note: _Note) -> bool:
        """Returns False if it is to be tried again."""
        if (comment := with_note(job, note.text)) == job.comment:
            return True
        try:
            if not job.has_ended:
                admin_comment.set_comment(job, comment)
            elif not note.saw_end:
                note.saw_end = True
                return False
            elif admin_comment.survives_sacctmgr(job.comment) and admin_comment.has_accounting():
                admin_comment.set_stored_comment(job, comment)
        except SlingshotError as error:
            # A first failure is ordinary: the job has ended since it was listed.
            if note.has_failed:
                self._trouble.report(error)
            note.has_failed = True
            return False
        self._trouble.clear()
        return True
