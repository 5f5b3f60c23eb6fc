"""The arithmetic of the pool: what licences keep back, and what is left open. Pure."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from slingshot.config import Config
from slingshot.model import RecordName


class Reservation(NamedTuple):
    addrs: int
    licences: int  # that the record's job holds


class Shares(NamedTuple):
    """The pool under one set of settings, with `licences` in Slurm."""

    config: Config
    licences: int

    @property
    def is_counted(self) -> bool:
        """If not, only the fabric manager limits the pool."""
        return bool(self.licences or self.config.pool_share)

    @property
    def promised(self) -> int:
        return self.licences * self.config.hwcoll_addrs_per_job

    @property
    def is_overpromised(self) -> bool:
        return bool(self.config.pool_share and self.promised > self.config.pool_share)

    def ceiling(self, foreign: int = 0) -> int:
        """The most that this cluster can reserve while others hold `foreign` addresses."""
        left = self.config.pool_size - foreign
        return min(left, self.config.pool_share or left)

    def open_share(self, foreign: int = 0) -> int:
        return self.ceiling(foreign) - self.promised

    def uncovered(self, reservations: Mapping[RecordName, Reservation]) -> int:
        """How much of the open share these take: all that their jobs' licences do not cover."""
        by_job, licences = Counter[int](), {}
        for name, (addrs, held) in reservations.items():
            by_job[name.job] += addrs
            licences[name.job] = held
        each = self.config.hwcoll_addrs_per_job
        covered = sum(min(addrs, licences[job] * each) for job, addrs in by_job.items())
        return by_job.total() - min(covered, self.promised)


def capacity(config: Config) -> int:
    """The most that this cluster can reserve on an empty fabric."""
    return Shares(config, 0).ceiling()
