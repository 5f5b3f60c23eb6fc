"""The things that Slurm and the fabric manager tell us about. Only `Grant` is public."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_ID = 2**32 - 1
# Slurm numbers its batch, extern and interactive steps from here up.
FIRST_SPECIAL_STEP = 0xFFFFFFF0
LICENCE = "hwcoll"

VARIABLES = (
    "FI_CXI_COLL_JOB_ID",
    "FI_CXI_COLL_JOB_STEP_ID",
    "FI_CXI_COLL_MCAST_TOKEN",
    "FI_CXI_COLL_FABRIC_MGR_URL",
    "FI_CXI_HWCOLL_ADDRS_PER_JOB",
    "FI_CXI_HWCOLL_MIN_NODES",
)

_JOB_AND_RUN = re.compile(r"([1-9][0-9]{0,9})(?:-r([1-9][0-9]{0,9}))?")
_STEP_NUMBER = re.compile(r"0|[1-9][0-9]{0,9}")
_RUN_STEP = re.compile(r"run-[0-9a-f]{16}")


class RecordName(NamedTuple):
    """Names one run of a job at the fabric manager. `run` counts requeues."""

    cluster: str
    job: int
    run: int = 0

    def __str__(self) -> str:
        return f"{self.cluster}-{self.job}" + (f"-r{self.run}" if self.run else "")

    @classmethod
    def parse(cls, text: str, cluster: str) -> "RecordName | None":
        """Returns None unless `text` is exactly a name that we could have made for `cluster`."""
        if not text.startswith(f"{cluster}-"):
            return None
        match = _JOB_AND_RUN.fullmatch(text, len(cluster) + 1)
        if not match:
            return None
        job, run = int(match[1]), int(match[2] or 0)
        return cls(cluster, job, run) if max(job, run) <= MAX_ID else None


def step_number(key: str) -> int | None:
    """The id of the ordinary Slurm step that `key` names, if it names one."""
    return int(key) if _STEP_NUMBER.fullmatch(key) and int(key) < FIRST_SPECIAL_STEP else None


def is_step_key(key: str) -> bool:
    return step_number(key) is not None or bool(_RUN_STEP.fullmatch(key))


@dataclass(frozen=True, slots=True)
class Record:
    """A job object at the fabric manager. `token` is empty if it sent no usable one."""

    name: str
    limit: int
    token: str = field(repr=False)
    steps: Mapping[str, Sequence[object]] = field(default_factory=dict)

    @property
    def addresses_in_use(self) -> int:
        return sum(map(len, self.steps.values()))


class Component(NamedTuple):
    """One row of Slurm's job list: a whole job, or a part of a heterogeneous one."""

    id: int
    leader: int  # equals `id` unless this is a later part of a heterogeneous job
    owner: int
    state: str
    nodes: int
    restarts: int = 0
    end_time: float | None = None
    licensed: bool = False


# Every component that Slurm lists for a job. Empty means that Slurm does not know the job.
Job = Sequence[Component]


class Cluster(NamedTuple):
    name: str
    admin_uids: frozenset[int]
    stock_plugin_active: bool = False


@dataclass(frozen=True, slots=True)
class Grant:
    """What one step needs to use hardware collectives."""

    name: str
    step: str
    token: str = field(repr=False)
    url: str
    addrs: int
    min_nodes: int
    cacert: str | None = None

    def environment(self) -> dict[str, str]:
        values = self.name, self.step, self.token, self.url, str(self.addrs), str(self.min_nodes)
        environment = dict(zip(VARIABLES, values, strict=True))
        if self.cacert:
            environment["FI_CXI_COLL_FABRIC_MGR_CACERT"] = self.cacert
        return environment
