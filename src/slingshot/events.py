"""What happens in the service. The log, the metrics and the history each subscribe. Internal."""

from collections.abc import Callable, Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from slingshot.errors import FmFault, Limit
from slingshot.model import Job, RecordName, StepRequest


class RunFacts(NamedTuple):
    """A run that Slurm has confirmed to be the asker's."""

    name: RecordName
    limit: int  # its record's quota or, without a record, what it would have had
    job: Job
    rule: str | None  # None if the global keys apply


class StepAnswered(NamedTuple):
    request: StepRequest
    outcome: str  # "granted", "skipped", or the code of a refusal
    detail: str  # the record's name, or the reason
    seconds: float
    facts: RunFacts | None = None  # None unless Slurm was asked for this very step
    waited: float = 0  # seconds before this, its last request
    limit: Limit | None = None  # that had no room
    is_final: bool = True  # False if its client may yet be served by another daemon


class StepReleased(NamedTuple):
    """The fabric manager has accepted the release that `uid` asked for."""

    name: RecordName
    step: str
    uid: int


class Registered(NamedTuple):
    name: RecordName
    limit: int  # the record's quota, as the fabric manager has it
    job: Job
    rule: str | None  # None if the global keys applied


class InUse(NamedTuple):
    """A record was read, and its steps held more addresses than had been seen before."""

    name: RecordName
    addresses: int


class Deleter(StrEnum):
    DAEMON = auto()
    CLEANUP = auto()
    RELEASE = auto()


class Reclaimed(NamedTuple):
    """A record was deleted or, if `step` is set, a dead step was released."""

    name: RecordName
    code: str
    reason: str
    step: str | None = None
    owner: int | None = None  # None if Slurm no longer knows the job
    by: Deleter = Deleter.DAEMON
    user: str | None = None  # who ran `release`


class Sighting(NamedTuple):
    """A record that a sweep kept. The numbers are None if it could not be read."""

    job: Job
    limit: int | None
    in_use: int | None


class Swept(NamedTuple):
    """A sweep has listed the fabric, and these are all of the cluster's records."""

    began: float  # seconds since the epoch, before the listing
    cluster: str
    records: Mapping[RecordName, Sighting]
    pool_size: int
    reserved: int
    in_use: int


class JobsSeen(NamedTuple):
    """What Slurm has just said of jobs that the history takes to be running."""

    jobs: Mapping[int, Job]


class FmFailed(NamedTuple):
    fault: FmFault


class Action(StrEnum):
    PAUSE = auto()
    RESUME = auto()
    RELEASE = auto()
    RELOAD = auto()


class Acted(NamedTuple):
    """An administrator has changed something."""

    action: Action
    user: str | None  # None for a reload, since a signal does not say who sent it
    detail: str


Event = (
    StepAnswered
    | StepReleased
    | Registered
    | InUse
    | Reclaimed
    | Swept
    | JobsSeen
    | FmFailed
    | Acted
)


class Events:
    """Subscribers are called on the publisher's thread, so they must not wait."""

    def __init__(self, *subscribers: Callable[[Event], None]) -> None:
        self.subscribers = list(subscribers)

    def publish(self, event: Event) -> None:
        for subscriber in self.subscribers:
            subscriber(event)
