"""What the core needs from a source of job state."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping

from slingshot.errors import SlurmError
from slingshot.logs import printable
from slingshot.model import LICENCE, Cluster, Component, Job
from slingshot.sharing import Batcher, SingleFlight

FEW_JOBS = 4
_GATHER_SECONDS = 0.1

_HOLDS_LICENCE = re.compile(rf"(?:^|[,;]){LICENCE}(?:[:*=][1-9][0-9]*)?(?:[,;]|$)")


class Slurm(ABC):
    """Every method raises SlurmError unless its answer is complete and can be trusted."""

    def __init__(self) -> None:
        self.known_cluster: Cluster | None = None
        self._known_licences: int | None = None
        self._cluster_reads: SingleFlight[None, Cluster] = SingleFlight()
        self._licence_reads: SingleFlight[None, int] = SingleFlight()
        self._batcher: Batcher[int, dict[int, Job]] = Batcher(self.some_jobs, _GATHER_SECONDS)

    def cluster(self, *, fresh: bool = False) -> Cluster:
        if fresh or not self.known_cluster:
            self.known_cluster = self._cluster_reads.run(None, self._read_cluster)
        return self.known_cluster

    def licences(self, *, fresh: bool = False) -> int:
        """How many `hwcoll` licences the cluster has."""
        if fresh or self._known_licences is None:
            self._known_licences = self._licence_reads.run(None, self._read_licences)
        return self._known_licences

    def jobs(self, ids: Collection[int]) -> dict[int, Job]:
        """The components of each job, from one new query."""
        found: dict[int, list[Component]] = {job: [] for job in ids}
        for part in self._read_components(ids):
            for job in {part.id, part.leader}:
                if job in found:
                    found[job].append(part)
        return dict(found)

    def some_jobs(self, ids: Collection[int]) -> dict[int, Job]:
        """Like `jobs`, but a few are asked for one by one: for two, slurmctld sends them all."""
        if len(ids) > FEW_JOBS:
            return self.jobs(ids)
        return {job: self.jobs([job])[job] for job in ids}

    def job(self, job: int) -> Job:
        """Like `jobs`, but threads that ask at the same time share a query."""
        return self._batcher.ask(job)[job]

    def ended_steps(
        self, steps: Mapping[int, set[int]], jobs: Mapping[int, Job]
    ) -> dict[int, set[int]]:
        """Of these steps, by job, those that a new query proves to be over."""
        return {}

    def with_true_end(self, part: Component) -> Component:
        """Drops an end time that is not one: a job that ends while suspended keeps that time."""
        return part

    @abstractmethod
    def _read_cluster(self) -> Cluster: ...

    @abstractmethod
    def _read_licences(self) -> int: ...

    @abstractmethod
    def _read_components(self, ids: Collection[int]) -> Iterable[Component]:
        """At least every row that has one of `ids` as its own id or its leader's."""

    def _check_cluster(self, name: str) -> None:
        expected = self.cluster().name
        if name.lower() != expected:
            raise SlurmError(f"Slurm listed a job of cluster {printable(name)}, not of {expected}")


def holds_licence(licences: str) -> bool:
    return bool(_HOLDS_LICENCE.search(licences))


def checked_cluster_name(name: str) -> str:
    if not re.fullmatch(r"[!-~]{1,100}", name) or "/" in name:
        raise SlurmError(f'Slurm gave no usable cluster name: "{printable(name)}"')
    return name.lower()
