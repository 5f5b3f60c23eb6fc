"""Carries the core's remote calls to the models, through lasting troubles and passing twists.

A twist is (target, mishap). The target is a kind of call, or the number of a call counted from
the start of the move. Each twist happens once.
"""

import math
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from slingshot.errors import DeadConnection, FabricError, FmFault, SlurmError
from slingshot.model import MAX_ID
from slingshot.native.rest import Response
from tests.races.scheduler import Killed
from tests.races.slurm import CLUSTER

PAUSES = (
    "pause before",  # others run before the request takes effect
    "pause after",  # others run before the reply arrives
)
FAULTS = (
    "late",  # the sender gives up, and the request takes effect at some later time
    "lost",  # it takes effect, and the reply is lost
    "garbled",  # it takes effect, and the reply is nonsense; a step manager keeps quiet
    "outage",  # this call and the next few to that side are turned away
    "throttled",  # turned away, with Retry-After
)
# What every request about one job's records may meet, until the job is cured.
AILMENTS = {"hangs": None, "fails": Response(503, b""), "throttles": Response(429, b"", 10)}
FM_TIMEOUT = 10
PROBE = f"{CLUSTER}-{MAX_ID}"  # a daemon asks for it to learn whether the fabric manager is down
UNANSWERED_POST_SECONDS = 30  # for which a daemon keeps room for a POST that may yet land
_OUTAGE_CALLS = 4
_SEVERAL = 3


@dataclass(eq=False)
class Call:
    """A remote call as the network saw it."""

    side: str
    kind: str
    record: str | None
    began: float
    process: int
    log: list = field(repr=False)  # of that life of the process
    askers: set = field(default=frozenset(), repr=False)  # each (job, run) that a POST may be for
    ended: float = math.inf
    failed: bool = False
    answered: bool = False  # by the fabric manager, with any status
    shown: dict | None = None  # each record's token, or None for one that is gone
    retry_after: int = 0
    dead_after: float | None = None  # on a dead connection: the seconds since that last answered
    several_failing: bool = False  # it failed, and so did the latest calls about two other records


@dataclass
class _Connection:
    answered_at: float
    dead: bool = False


class Network:
    def __init__(self, scheduler, slurm_of, fabric, tally):
        """`slurm_of(process)` is the controller that it asks."""
        self._scheduler = scheduler
        self.twists, self.calls = [], 0
        self._slurm_of = slurm_of
        self._fabric = fabric
        self._tally = tally
        self.on_call = lambda: None
        self.askers_of = lambda call: set()
        self.on_reply = lambda call: None  # of the fabric manager, if it arrives and can be read
        self.log = defaultdict(list)  # of Calls, by process
        self.on_untimely_post = lambda: None
        self.late = []  # writes that are on their way, as functions
        self._idle = defaultdict(list)  # connections, by process
        self._failing = defaultdict(set)  # records whose latest call failed, by process
        self.recover()

    def recover(self):
        self.outages = Counter()  # calls still to be turned away, by side
        self.down_until = Counter()  # by side
        self.ailments = {}  # by the record name of a job's first run
        self.slurm_delay = 0

    def ailment_of(self, record):
        return record and self.ailments.get(record.partition("-r")[0])

    def are_several_failing(self, process):
        return len(self._failing[process]) >= _SEVERAL

    def silence_connections(self, process):
        for connection in self._idle[process]:
            connection.dead = True

    def forget(self, process):
        for by_process in self.log, self._idle, self._failing:
            by_process.pop(process, None)

    def request(
        self, method, url, headers=(), body=None, peer=None, *, max_idle=math.inf, patience=math.inf
    ):
        """Stands in for Rest.request."""
        kind, record = self._fabric.kind_of(method, url), self._fabric.name_in(method, url, body)
        with self._logged("fabric", kind, record) as call:
            if kind == "POST":
                call.askers = self.askers_of(call)
            idle = self._idle[self._scheduler.current.process]
            reused = idle.pop() if idle and call.began - idle[-1].answered_at < max_idle else None
            try:
                self._wait_for_reply(
                    call, reused, min(FM_TIMEOUT, patience if reused else math.inf)
                )
                response = self._respond(call, lambda _: self._fabric.answer(call, body))
            except FabricError as error:
                if not reused or error.unsent:
                    raise
                idle.clear()
                raise DeadConnection(error.problem, error.fault, outage=False) from None
            idle.append(_Connection(self._scheduler.now))
            call.answered, call.retry_after = True, response.retry_after
            if call.shown is not None and not call.failed:
                self.on_reply(call)
            return response

    def run(self, argv, *_, extra=None, **__):
        """Stands in for running one of Slurm's commands: its status, output and messages."""
        if "hostnames" in argv:  # asks nobody
            return 0, "n1\n", ""
        slurm = self._slurm_of(self._scheduler.current.process)
        kind = slurm.kind_of(argv)
        with self._logged("slurm", kind, None) as call:
            mishaps, reply = self._carry(
                call, lambda mishaps: slurm.answer(argv, extra, "garbled" not in mishaps)
            )
            if self.slurm_delay:
                self._tally["slow answers from Slurm"] += 1
                self._block(self.slurm_delay)
        if mishaps & {"late", "lost"}:
            raise SlurmError(f"{argv[0]} gave no answer")
        if "garbled" in mishaps and kind != "show step":
            reply = 0, "", "error: Socket timed out on send/recv operation\n"
        down = 1, "", "slurm_load_jobs error: Unable to contact slurm controller\n"
        return reply or down

    @contextmanager
    def _logged(self, side, kind, record):
        if (task := self._scheduler.current).killed:
            raise Killed
        log = self.log[task.process]
        log.append(call := Call(side, kind, record, self._scheduler.now, task.process, log))
        self.on_call()
        try:
            yield call
        except FabricError:
            call.failed = True
            raise
        finally:
            self.on_call()
            call.ended = self._scheduler.now
            if side == "fabric":
                self._note_failure(call, self._failing[task.process])

    def _note_failure(self, call, failing):
        """A failure that concerns no single record counts every time."""
        if not call.failed:
            failing -= set(failing) if call.record in (None, PROBE) else {call.record}
        else:
            is_general = call.record in (None, PROBE) or call.ended < self.down_until["fabric"]
            failing.add(call if is_general else call.record)
            call.several_failing = len(failing) >= _SEVERAL

    def _wait_for_reply(self, call, connection, timeout):
        def is_silent():
            return call.dead_after is not None or self.ailment_of(call.record) == "hangs"

        if call.began < self.down_until["fabric"]:
            raise FabricError("refused the connection", FmFault.NETWORK, unsent=True)
        if connection and connection.dead:
            call.dead_after = call.began - connection.answered_at
        if is_silent():
            why = "of hung records" if call.dead_after is None else "on dead connections"
            self._tally[f"calls {why}"] += 1
            self._block(timeout, lambda: not is_silent())
            if is_silent():
                raise FabricError("timed out", FmFault.TIMEOUT)

    def _respond(self, call, effect):
        if refusal := AILMENTS.get(self.ailment_of(call.record)):
            call.failed = True
            return refusal
        mishaps, reply = self._carry(call, effect)
        if "late" in mishaps:
            raise FabricError("timed out", FmFault.TIMEOUT)
        if "throttled" in mishaps:
            return Response(429, b"", retry_after=2)
        if "lost" in mishaps:
            raise FabricError("dropped the connection", FmFault.NETWORK)
        if "garbled" in mishaps:
            return Response(200, b"<html>")
        return reply or Response(503, b"")

    def _block(self, seconds, until=lambda: False):
        self._scheduler.current.block(until, self._scheduler.now + seconds)

    def _carry(self, call, effect):
        task, side, kind = self._scheduler.current, call.side, call.kind
        mishaps = self._take_twists(kind)
        is_write = kind in ("POST", "PATCH", "DELETE")
        if "pause before" in mishaps:
            try:
                task.pause()
            except Killed:
                if is_write:
                    self._tally["writes that outlived their process"] += 1
                    self._send_late(call, lambda: effect(mishaps), 0)
                raise
            mishaps |= self._take_twists(kind)
        if "outage" in mishaps:
            self.outages[side] = _OUTAGE_CALLS
        reply = None
        if self.outages[side]:
            self.outages[side] -= 1
        elif "late" in mishaps:
            if is_write:
                self._tally["late writes"] += 1
                self._send_late(call, lambda: effect(mishaps), UNANSWERED_POST_SECONDS)
        elif "throttled" not in mishaps and self._scheduler.now >= self.down_until[side]:
            reply = effect(mishaps)
        call.failed = not reply or not mishaps.isdisjoint(FAULTS)
        if "pause after" in mishaps:
            task.pause()
        return mishaps, reply

    def _send_late(self, call, effect, seconds):
        """A POST is untimely if it lands after `seconds`, or after its process has ended."""
        process, sent = self._scheduler.current.process, self._scheduler.now

        def land():
            is_forgotten = call not in self.log[process] or self._scheduler.now >= sent + seconds
            if call.kind == "POST" and is_forgotten:
                self.on_untimely_post()
            effect()

        self.late.append(land)

    def _take_twists(self, kind):
        self.calls += 1
        self._tally["remote calls"] += 1
        due = [twist for twist in self.twists if twist[0] in (kind, self.calls)]
        self.twists = [twist for twist in self.twists if twist not in due]
        return {mishap for _, mishap in due}
