"""Carries the core's remote calls to the models, and does to each what its task's twists say.

A twist is (target, mishap). The target is a kind of call, or the number of a call counted from
when the task was last resumed. Each twist happens once.
"""

from collections import Counter

from slingshot.errors import FabricError, SlurmError
from slingshot.native.rest import Response
from tests.races.scheduler import Killed, current_task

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
_OUTAGE_CALLS = 4


class Network:
    def __init__(self, slurm, fabric, tally):
        self._slurm = slurm
        self._fabric = fabric
        self._tally = tally
        self.outages = Counter()  # calls still to be turned away, by side
        self.late = []  # writes that are on their way, as functions

    def request(self, method, url, headers=(), body=None):
        """Stands in for Rest.request."""

        kind = self._fabric.kind_of(method, url)
        mishaps, reply = self._carry(
            "fabric", kind, lambda _: self._fabric.answer(method, url, body)
        )
        if "late" in mishaps:
            raise FabricError("timed out", "timed_out")
        if "throttled" in mishaps:
            return Response(429, b"", retry_after=2)
        if "lost" in mishaps:
            raise FabricError("dropped the connection", "dropped")
        if "garbled" in mishaps:
            return Response(200, b"<html>")
        return reply or Response(503, b"")

    def run(self, argv):
        """Stands in for running one of Slurm's commands: its status, output and messages."""
        if "hostnames" in argv:  # asks nobody
            return 0, "n1\n", ""
        kind = self._slurm.kind_of(argv)
        mishaps, reply = self._carry(
            "slurm", kind, lambda mishaps: self._slurm.answer(argv, "garbled" not in mishaps)
        )
        if mishaps & {"late", "lost"}:
            raise SlurmError(f"{argv[0]} gave no answer")
        if "garbled" in mishaps and kind != "show step":
            reply = 0, "", "error: Socket timed out on send/recv operation\n"
        down = 1, "", "slurm_load_jobs error: Unable to contact slurm controller\n"
        return reply or down

    def _carry(self, side, kind, effect):
        task = current_task()
        if task.killed:
            raise Killed
        mishaps = self._take_twists(task, kind)
        is_write = kind in ("POST", "PATCH", "DELETE")
        if "pause before" in mishaps:
            try:
                task.pause()
            except Killed:
                if is_write:
                    self._tally["writes that outlived their process"] += 1
                    self.late.append(lambda: effect(mishaps))
                raise
            mishaps |= self._take_twists(task, kind)
        if "outage" in mishaps:
            self.outages[side] = _OUTAGE_CALLS
        reply = None
        if self.outages[side]:
            self.outages[side] -= 1
        elif "late" in mishaps:
            if is_write:
                self._tally["late writes"] += 1
                self.late.append(lambda: effect(mishaps))
        elif "throttled" not in mishaps:
            reply = effect(mishaps)
        if "pause after" in mishaps:
            task.pause()
        return mishaps, reply

    def _take_twists(self, task, kind):
        task.calls += 1
        self._tally["remote calls"] += 1
        due = [twist for twist in task.twists if twist[0] in (kind, task.calls)]
        task.twists = [twist for twist in task.twists if twist not in due]
        return {mishap for _, mishap in due}
