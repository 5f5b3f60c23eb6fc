"""What the core needs from a source of job state."""

import re
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache

from slingshot.concurrency.coalescing import Batcher, SingleFlight
from slingshot.concurrency.fan_out import fan_out
from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.errors import SlurmError
from slingshot.logs import Trouble
from slingshot.model import Cluster, Component, Job
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.listing import BadRow, group_by_job, unreadable_part
from slingshot.text import printable

FEW_JOBS = 4
_GATHER_SECONDS = 0.1
RECHECK_SECONDS = 1


class Slurm(ABC):
    """Every method raises SlurmError unless its answer is complete and can be trusted."""

    lists_steps = True  # so that `ended_steps` can find any
    # Set it if each job must come with its owner's name. That makes Slurm wait for LDAP, say.
    needs_user_names = False

    def __init__(self, runtime: Runtime = SYSTEM) -> None:
        self._runtime = runtime
        self.known_cluster: Cluster | None = None
        self.known_licences: int | None = None
        self.known_settings = SlurmConf()  # of `show_config`, if the source uses that
        self.highest_id = 0  # ever listed; kept only if Slurm does not show its next id
        self._bad_rows = Trouble("reading one of Slurm's jobs")
        self._cluster_reads: SingleFlight[None, Cluster] = SingleFlight(runtime)
        self._recheck: Future[Cluster] | None = None
        self._recheck_began = 0.0
        self._recheck_lock = threading.Lock()
        self._licence_reads: SingleFlight[None, int] = SingleFlight(runtime)
        self._batcher: Batcher[int, dict[int, Job]] = Batcher(
            self._read_batch, runtime, _GATHER_SECONDS
        )

    def cluster(self, *, fresh: bool = False) -> Cluster:
        """A `fresh` answer comes from a query that begins after this call."""
        if fresh:
            self.known_cluster = self._read_cluster()
        elif not self.known_cluster:
            self.known_cluster = self._cluster_reads.run(None, self._read_cluster)
        return self.known_cluster

    def issued_ids(self, *, fresh: bool = False) -> range | None:
        """The job ids that the controller has given out. None if nothing shows that."""
        if (issued := self.cluster(fresh=fresh).issued_ids) is not None:
            return issued
        if fresh:
            self.jobs(())  # lists them all
        return range(1, self.highest_id + 1) if self.highest_id else None

    def recheck_cluster(self) -> Future[Cluster]:
        """Never waits. Callers share a read that is under way, or began within RECHECK_SECONDS."""
        with self._recheck_lock:
            now, latest = self._runtime.now(), self._recheck
            if not latest or (latest.done() and now - self._recheck_began >= RECHECK_SECONDS):
                latest = self._runtime.background(lambda: self.cluster(fresh=True), "recheck")
                self._recheck, self._recheck_began = latest, now
            return latest

    def licences(self, *, fresh: bool = False) -> int:
        """How many `hwcoll` licences the cluster has."""
        if fresh or self.known_licences is None:
            self.known_licences = self._licence_reads.run(None, self._read_licences)
        return self.known_licences

    def jobs(self, ids: Collection[int]) -> dict[int, Job]:
        """The components of each job, from one new query."""
        rows = self._read_components(ids)
        if self.cluster().issued_ids is None:
            rows = map(self._note_id, rows)
        jobs, bad_rows = group_by_job(rows, ids)
        if bad_rows:
            self._bad_rows.report(bad_rows[0].problem)
        return jobs

    def some_jobs(self, ids: Collection[int]) -> dict[int, Job]:
        """Like `jobs`, but a few are asked for one by one: for two, slurmctld sends them all.

        If only some of those queries fail, their jobs are unreadable.
        """
        if len(ids) > FEW_JOBS:
            return self.jobs(ids)
        errors: list[SlurmError] = []

        def read(job: int) -> Job:
            try:
                return self.jobs([job])[job]
            except SlurmError as error:
                errors.append(error)
                return Job([unreadable_part(job)])

        jobs = fan_out(read, ids, FEW_JOBS, runtime=self._runtime)
        if errors and len(errors) == len(jobs):
            raise errors[0]
        for error in errors:
            self._bad_rows.report(error)
        return jobs

    def ask_about(self, job: int) -> Future[dict[int, Job]]:
        """Never waits. Questions that come together share a query, which begins after them."""
        return self._batcher.ask(job)

    def expect_owner(self, uid: int) -> None:  # noqa: B027
        """Never waits. Says that a job of this user's is about to be asked for."""

    def job(self, job: int) -> Job:
        return self._runtime.result(self.ask_about(job))[job]

    def whole_job(self, job: int) -> Job:
        """Like `job`, but any component of a heterogeneous job brings all the others."""
        found = self.job(job)
        return self.job(found.leader.leader) if found and found.leader.leader != job else found

    def ended_steps(
        self, steps: Mapping[int, set[int]], jobs: Mapping[int, Job]
    ) -> dict[int, set[int]]:
        """Of these steps, by job, those that a new query proves to be over."""
        return {}

    def steps_seen_running(self, job: Job) -> set[int]:
        """The steps that a new query lists. It may miss some, so this never proves a step's end."""
        return set()

    def start_time(self, job: int) -> int | None:
        """When the job's latest run began, by slurmctld's clock and from a new query."""
        return None

    def with_true_end(self, part: Component) -> Component:
        """Drops an end time that is not one: a job that ends while suspended keeps that time."""
        return part

    def may_predate_settings(self, part: Component) -> bool:
        """Whether this run may have begun before slurmctld last read slurm.conf."""
        return True

    def may_have_shrunk(self, part: Component) -> bool:
        return True

    @abstractmethod
    def _read_cluster(self) -> Cluster: ...

    @abstractmethod
    def _read_licences(self) -> int: ...

    @abstractmethod
    def _read_components(self, ids: Collection[int]) -> Iterable[Component | BadRow]:
        """At least every row that has one of `ids` as its own id or its leader's.

        Without `ids`, every row.
        """

    def _note_id(self, row: Component | BadRow) -> Component | BadRow:
        if row.id and row.id > self.highest_id:
            self.highest_id = row.id
        return row

    def _read_batch(self, ids: Collection[int]) -> dict[int, Job]:
        # While an earlier query is still running, Slurm is slow, and gets only one more.
        return self.jobs(ids) if self._batcher.running > 1 else self.some_jobs(ids)


def locate_controllers(hosts: Iterable[str], port: object) -> dict[str, str]:
    """A clone may keep the original's host names, so their addresses count too."""
    located = {}
    for host in hosts:
        located[f"{host}:{port}"] = f"{host}:{port}"
        with suppress(OSError, UnicodeError):
            located[f"{host}:{port}"] = f"{_address_of(host)}:{port}"
    return located


@cache
def _address_of(host: str) -> str:
    return min(str(found[4][0]) for found in socket.getaddrinfo(host, None))


def readable(number: int, job: Job) -> Job:
    """For a caller that needs the job's owner or state, and so cannot work round a bad row."""
    if job.unreadable:
        raise SlurmError(f"Slurm's row for job {number} cannot be read")
    return job


def other_cluster(name: str, expected: str) -> SlurmError:
    return SlurmError(f"Slurm listed a job of cluster {printable(name)}, not of {expected}")


def checked_cluster_name(name: str) -> str:
    if not re.fullmatch(r"[!-~]{1,100}", name) or "/" in name:
        raise SlurmError(f'Slurm gave no usable cluster name: "{printable(name)}"')
    return name.lower()
