"""The things that Slurm and the fabric manager tell us about. Only `Grant` is public."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

MAX_ID = 2**32 - 1
# Slurm numbers its batch, extern and interactive steps from here up.
FIRST_SPECIAL_STEP = 0xFFFFFFF0
# In a federation, a job's id has the number of its origin in the bits from here up.
FIRST_FEDERATED_ID = 2**26
LICENCE = "hwcoll"
MAX_WAIT_SECONDS = 86400  # of require_wait and --hwcoll-wait
# Stands for the id of a step that srun has yet to create.
NEXT_STEP = "next"
NO_DAEMON = "no_daemon"  # the cause of a wait, if no daemon has given one

HOLDING_STATES = frozenset(
    {"RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "RESIZING", "SIGNALING"}
)
PENDING_STATES = frozenset(
    {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
    | {"EXPEDITING"}
)
FINISHED_STATES = frozenset(
    {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL"}
    | {"DEADLINE", "OUT_OF_MEMORY", "REVOKED", "STAGE_OUT"}
)
KNOWN_STATES = HOLDING_STATES | PENDING_STATES | FINISHED_STATES | {"COMPLETING"}
# Not one of Slurm's: the job's row could not be read, so its other fields mean nothing.
UNREADABLE = "UNREADABLE"

VARIABLES = (
    "FI_CXI_COLL_JOB_ID",
    "FI_CXI_COLL_JOB_STEP_ID",
    "FI_CXI_COLL_MCAST_TOKEN",
    "FI_CXI_COLL_FABRIC_MGR_URL",
    "FI_CXI_HWCOLL_ADDRS_PER_JOB",
    "FI_CXI_HWCOLL_MIN_NODES",
)

_JOB_AND_RUN = re.compile(r"([1-9][0-9]{0,9})(?:-r([1-9][0-9]{0,9}))?")
_CLUSTER_PART = re.compile(r"(.+)-[0-9]+(?:-r[0-9]+)?")
_STEP_NUMBER = re.compile(r"0|[1-9][0-9]{0,9}")
_RUN_STEP = re.compile(r"run-[0-9a-f]{16}")


class Auth(StrEnum):
    """What proves who sent a request: MUNGE, or the tokens of Slurm's own auth/slurm."""

    MUNGE = "munge"
    SLURM = "slurm"


class Mode(StrEnum):
    """The values of --hwcoll."""

    AUTO = auto()
    OFF = auto()
    REQUIRE = auto()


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


def cluster_of(name: str) -> str | None:
    """The cluster that made the record `name`. None if no Slurm job has such a name."""
    match = _CLUSTER_PART.fullmatch(name)
    return match[1] if match and RecordName.parse(name, match[1]) else None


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

    @property
    def holding_steps(self) -> set[int]:
        """The ordinary Slurm steps that hold addresses."""
        numbers = (step_number(key) for key, addresses in self.steps.items() if addresses)
        return {number for number in numbers if number is not None}


class Component(NamedTuple):
    """One row of Slurm's job list: a whole job, or a part of a heterogeneous one."""

    id: int
    leader: int  # equals `id` unless this is a later part of a heterogeneous job
    owner: int
    state: str
    nodes: int
    restarts: int = 0
    end_time: float | None = None
    licences: int = 0  # how many of ours it holds or, while pending, asks for
    heterogeneous: bool = False
    # Each is empty if Slurm has none. A user may have chosen the text: show it with `printable`.
    partition: str = ""
    qos: str = ""
    account: str = ""
    user: str = ""
    submitted: int = 0  # seconds since the epoch. A requeue sets it anew

    @property
    def licensed(self) -> bool:
        return self.licences > 0


@dataclass(frozen=True, slots=True)
class Job:
    """Every component that Slurm lists for a job. It is false if Slurm does not know the job."""

    parts: Sequence[Component] = ()

    def __bool__(self) -> bool:
        return bool(self.parts)

    @property
    def leader(self) -> Component:
        return min(self.parts, key=lambda part: (part.id != part.leader, part.id))

    @property
    def unreadable(self) -> bool:
        return any(part.state == UNREADABLE for part in self.parts)

    @property
    def holds_nodes(self) -> bool:
        return any(part.state in HOLDING_STATES for part in self.parts)

    @property
    def is_running(self) -> bool:
        """It holds nodes, and no component is in the queue, as one is during a requeue."""
        return self.holds_nodes and not any(part.state in PENDING_STATES for part in self.parts)

    @property
    def has_never_started(self) -> bool:
        return bool(self) and all(p.state in PENDING_STATES and not p.restarts for p in self.parts)

    @property
    def nodes(self) -> int:
        return sum(part.nodes for part in self.parts)

    @property
    def licences(self) -> int:
        return sum(part.licences for part in self.parts)

    @property
    def licensed(self) -> bool:
        return self.licences > 0


class Cluster(NamedTuple):
    name: str
    admin_uids: frozenset[int]
    stock_plugin_active: bool = False  # Slurm's own plugin has fm_url, so ours is on trial
    source: str = ""  # "slurmrestd", which names the controllers in another way, or empty
    controllers: Mapping[str, str] = {}  # from HOST:PORT, as Slurm has it, to ADDRESS:PORT
    issued_ids: range | None = None  # from FirstJobId up to NEXT_JOB_ID
    kill_seconds: float = 0  # how long tasks may outlive their job's end
    stock_threshold: int = 0  # hwcoll_num_nodes in SwitchParameters

    def leaves_to_stock(self, nodes: int) -> bool:
        """Whether Slurm's own plugin could serve a step of a job of this size."""
        return self.stock_plugin_active and 0 < self.stock_threshold <= nodes


def describe_trial(stock_threshold: int) -> str:
    small = f" and have fewer than {stock_threshold} nodes" if stock_threshold else ""
    return (
        "on trial beside Slurm's own plugin: serving only jobs that say --hwcoll=auto or "
        f"--hwcoll=require{small}"
    )


class Ending(NamedTuple):
    """The switch plugin's report of a complete step or, without `step`, of an ending job."""

    job: int
    step: int | None = None
    began: int = 0  # when the step was created, in seconds since the epoch


class Wait(NamedTuple):
    """What a step that may wait for its grant says of that wait. Times are in seconds."""

    spent: float = 0
    left: float = 0  # 0 on its last try
    cause: str = ""  # the code of the refusal that it last heard
    is_ready: bool = False  # the daemon has just said that its grant would be immediate


class Waiting(NamedTuple):
    """A step in a daemon's line."""

    job: int
    step: str
    uid: int
    seconds: float  # so far
    seconds_left: float
    code: str  # of what it waits for


class StepRequest(NamedTuple):
    """A step that asks for a grant. Only `uid` can be trusted."""

    job: int
    step: str
    uid: int
    nodes: int
    restart_hint: int = 0  # srun's SLURM_RESTART_COUNT
    require: bool = False
    cluster: str = ""  # the one that the caller takes us for, if it says
    addrs: int = 0  # --hwcoll-addrs, or 0 to leave the quota to the site
    wait: Wait | None = None  # None unless it may wait
    has_other_daemon: bool = False  # its client would turn to that, if this one gave up
    is_chosen: bool = False  # the job itself said --hwcoll=auto or require
    sees_trial: bool = False  # its client has found fm_url in SwitchParameters

    @property
    def will_ask_again(self) -> bool:
        return bool(self.wait and self.wait.left)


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
    shortfall: str | None = None  # why `addrs` is below what the step asked for, if it is

    def environment(self) -> dict[str, str]:
        values = self.name, self.step, self.token, self.url, str(self.addrs), str(self.min_nodes)
        environment = dict(zip(VARIABLES, values, strict=True))
        if self.cacert:
            environment["FI_CXI_COLL_FABRIC_MGR_CACERT"] = self.cacert
        return environment
