"""A step's request for a grant, while it waits for Slurm and the fabric manager."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from slingshot.concurrency.deadline import Deadline
from slingshot.core.census import Count
from slingshot.core.quota import Quota
from slingshot.errors import Refused, TooSlow, TryAgain
from slingshot.events import RunFacts
from slingshot.model import Grant, Record, RecordName, StepRequest

# Orders arrivals and answers exactly, which a clock does not.
next_moment = itertools.count().__next__


@dataclass
class Finding:
    """What the fabric manager last said of a record."""

    name: RecordName
    outcome: Record | Refused | None  # None if there is no such record
    asked: int
    answered: int = field(default_factory=next_moment)
    wish: object = None  # a refusal holds only for steps with this `Setup.wish`


@dataclass
class Siblings:
    """What the waiting steps of one job share, so that they need only one registration."""

    waiting: int = 0
    finding: Finding | None = None
    waits_for_slurm: Callable[[], bool] = lambda: False  # of the registration that is under way


@dataclass
class Setup:
    request: StepRequest
    deadline: Deadline
    siblings: Siblings
    # Fewer seconds than the deadline's, while this step should not wait out a known outage.
    outage: Callable[[], tuple[float, TryAgain | Refused] | None] = lambda: None
    is_confirmed: bool = False  # by Slurm
    arrived: int = field(default_factory=next_moment)
    count: Future[Count] | None = None  # begun while Slurm was still being asked
    last_error: TryAgain | Refused | None = None
    bad_rows: int = 0  # how often Slurm's row for the job could not be read
    facts: RunFacts | None = None  # once Slurm has confirmed the owner
    outcome: Future[Grant | None] = field(default_factory=Future)  # None if the job is too small
    made_with: Quota | None = None  # set if this request has created the record

    @property
    def wish(self) -> tuple[int, bool] | None:
        return (self.request.addrs, self.request.require) if self.request.addrs else None

    def seconds_left(self) -> float:
        """Ask again when they are up, because an outage may have ended meanwhile."""
        outage, left = self.outage(), self.deadline.remaining
        return max(min(left, outage[0] - self.deadline.spent), 0) if outage else left

    def why_late(self) -> TryAgain | Refused:
        if outage := self.outage():
            return outage[1]
        is_slurm_slow = not self.is_confirmed or self.siblings.waits_for_slurm()
        slow = "Slurm" if is_slurm_slow else "the fabric manager"
        problem = f"{slow} did not answer within {self.deadline.seconds:.1f} s"
        return self.last_error or TooSlow(problem, remedy="a later step may succeed")
