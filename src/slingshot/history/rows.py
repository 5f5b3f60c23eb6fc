"""What the history holds: runs, their steps, and samples of the pool."""

import json
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from slingshot.errors import Code

MAX_STEPS = 20  # of a run. Earlier ones are only counted.
POOL_SAMPLE_SECONDS = 300
# One sweep may come before a job's first collective, so it takes two to call the job unused.
MIN_SAMPLES = 2
# The `deleted_code` of a record that a sweep found missing, with nobody known to have deleted it.
VANISHED = "vanished"
# That of a run whose id Slurm has given to another job, even if the run never had a record.
REASSIGNED = "reassigned"

# These say that the request was not a running job's, so they are no refusal of a job.
NOT_A_JOB = frozenset({Code.NOT_OWNER, Code.NOT_RUNNING, Code.BAD_REQUEST, Code.WRONG_CLUSTER})
# Slurm gives ids out again: after MaxJobId, or when slurmctld starts without its state. Where no
# SubmitTime has shown that, the same id is taken for another job after this long a silence, or
# sooner if Slurm said that it had ended.
_SILENCE_SECONDS = 7 * 86400
_SILENCE_AFTER_END_SECONDS = 60
ENDED = "finished", "absent", REASSIGNED


class Use(StrEnum):
    USED = auto()
    UNUSED = auto()
    TOO_SHORT = auto()  # too few sweeps saw the record to tell


class Failure(IntEnum):
    """What a run's refusals did to it. The worst is kept."""

    NONE = 0  # `auto` steps were refused before it had a record, or passed on to another daemon
    INTERRUPTED = 1  # one ran without collectives after that
    UNLESS_SERVED = 2  # a `require` step was refused, but another daemon may have served it
    CERTAIN = 3


class Run(NamedTuple):
    """One run of a job, for one uid, so that nobody can add to another user's story.

    The fields are the columns of the table `runs`. What is unknown is None.
    """

    job: int
    run: int  # counts requeues. Unless `confirmed`, it is only srun's word.
    uid: int | None  # None for the deleted record of a job that nobody remembered
    cluster: str  # empty if Slurm had not yet answered the daemon
    first_seen: float
    last_seen: float
    confirmed: bool = False  # Slurm has said that the job is this uid's
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    nodes: int | None = None
    rule: str | None = None  # empty if the global keys applied
    quota: int | None = None  # its record's or, without one, what it would have had
    granted: int = 0  # steps
    skipped: int = 0
    refusals: str | None = None  # JSON: see `refusal_counts`
    last_refusal: str | None = None  # a Code
    reserved_at: float | None = None
    reserved_until: float | None = None  # the deletion, or else the last sweep that saw the record
    held: bool = False  # the record was there when last heard of
    samples: int = 0  # sweeps that read the record while the job held nodes
    peak_in_use: int = 0  # in any reading of the record
    # The latest deletion. After `release --force`, the next step makes the record `held` again.
    deleted_at: float | None = None
    deleted_by: str | None = None  # a Deleter
    deleted_code: str | None = None  # a code of `release --json`, or VANISHED
    deleted_reason: str | None = None
    # Formats 1 and 2 end here, and so do the rows of a 0.2.0 daemon.
    failure: int | None = None  # a Failure, if a step was refused
    deleted_user: str | None = None  # who ran `release`
    last_limit: str | None = None  # the Limit, if the last refusal was for lack of room
    longest_wait: float = 0  # of one step, in seconds
    waited_for: str | None = None  # the Code that this step last heard
    ran_until: float | None = None  # the run's end or, while it runs, when it was last seen
    followed: bool = False  # this daemon has answered it, and has yet to learn of its end

    @property
    def was_granted(self) -> bool:
        """A record counts too, since another daemon may have answered the steps.

        It does not if steps were refused: a registration may end after its step has given up.
        """
        return bool(self.granted) or (self.reserved_at is not None and not self.own_refusal)

    @property
    def refusal(self) -> str | None:
        """Why a run that asked was never granted: the code of its last refusal."""
        return None if self.granted else self.own_refusal

    @property
    def own_refusal(self) -> str | None:
        """The code of its last refused step, even if others were granted."""
        if not self.refusals:
            return None
        if self.last_refusal not in NOT_A_JOB:
            return self.last_refusal
        return next((code for code in self.refusal_counts if code not in NOT_A_JOB), None)

    @property
    def has_failed(self) -> bool | None:
        """Whether a `require` step failed for lack of collectives. None if that is unknown."""
        if self.failure == Failure.CERTAIN:
            return True
        if not self.refusal:
            return False
        return None if self.failure is None else self.failure == Failure.UNLESS_SERVED

    @property
    def reached_quota(self) -> bool:
        return bool(self.quota and self.peak_in_use >= self.quota)

    @property
    def asked(self) -> bool:
        """False if all its steps were skipped, or if it only stands for a stray request."""
        return self.was_granted or self.refusal is not None

    @property
    def refusal_counts(self) -> dict[str, int]:
        """Refused steps, by code."""
        return json.loads(self.refusals) if self.refusals else {}

    @property
    def use(self) -> Use | None:
        """None if it was never granted."""
        if self.peak_in_use:
            return Use.USED
        if not self.was_granted:
            return None
        return Use.UNUSED if self.samples >= MIN_SAMPLES else Use.TOO_SHORT

    def refusals_plus(self, more: dict[str, int]) -> str | None:
        counts = self.refusal_counts
        for code, count in more.items():
            counts[code] = counts.get(code, 0) + count
        return json.dumps(counts) if counts else None

    def goes_on_at(self, time: float) -> bool:
        """Whether news of the same id and uid, at `time`, is still about this job."""
        has_ended = self.deleted_code in ENDED and not self.held
        if has_ended and self.deleted_code == REASSIGNED:
            return time < self.last_seen
        silence = _SILENCE_AFTER_END_SECONDS if has_ended else _SILENCE_SECONDS
        return time - self.last_seen < silence


OLD_RUN_FIELDS = Run._fields[: Run._fields.index("failure")]


class Step(NamedTuple):
    """One answer to a step."""

    time: float
    step: str
    nodes: int
    mode: str
    outcome: str  # "granted", "skipped", or the code of a refusal
    detail: str  # the record's name, or the reason
    released: bool = False  # the fabric manager has accepted the step's release
    waited: float = 0  # seconds, before the request that got this answer


class PoolSample(NamedTuple):
    """The most of each that a sweep saw in the POOL_SAMPLE_SECONDS from `time`.

    It covers the whole cluster, whichever daemon registered the jobs. A job that came and went
    between two sweeps is missing here; the runs' reserved times have it.
    """

    time: int
    size: int  # pool_size
    records: int
    reserved: int
    in_use: int
