"""A step's request for a grant, while it waits for Slurm and the fabric manager."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import next_moment
from slingshot.core.pool import Count
from slingshot.core.quota import Quota
from slingshot.core.reconcile import Survey
from slingshot.core.run import Run
from slingshot.errors import Refused, TryAgain
from slingshot.events import RunFacts
from slingshot.model import Grant, StepRequest


@dataclass(slots=True)
class Step:
    request: StepRequest
    deadline: Deadline
    run: Run
    had_lease: bool
    # Raises Refused if an earlier step goes first. It is told whether licences cover this one.
    give_way: Callable[[bool], None] | None = None
    arrived: int = field(default_factory=next_moment)
    outcome: Future[Grant | None] = field(default_factory=Future)  # None if the job is too small
    # Fewer seconds than the deadline's, while this step should not wait out a known outage.
    outage: Callable[[], tuple[float, TryAgain | Refused] | None] = lambda: None
    facts: RunFacts | None = None  # once Slurm has confirmed the owner
    grant: Grant | None = None  # what it gets if it can wait no longer
    made_with: Quota | None = None  # set if this request has created the record
    last_error: TryAgain | Refused | None = None
    # Either may be begun while Slurm is still being asked about the job.
    survey: Future[Survey] | None = None
    count: Future[Count] | None = None

    @property
    def wish(self) -> object:
        """Steps of one run that are alike in this are refused alike."""
        request = self.request
        return request.addrs, request.require and bool(request.addrs), bool(self.give_way)
