"""The exceptions of this package. Only the command line turns them into exit codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto


class Code(StrEnum):
    """Why a request was turned down. Replies, metrics and JSON output carry these strings."""

    POOL_FULL = auto()
    LICENSED_ONLY = auto()
    IMPOSSIBLE = auto()
    NO_QUOTA = auto()
    ABOVE_QUOTA = auto()
    DISABLED = auto()
    PAUSED = auto()
    STOCK_PLUGIN = auto()
    NAMESAKE = auto()
    NOT_OWNER = auto()
    NOT_RUNNING = auto()
    BAD_REQUEST = auto()
    WRONG_CLUSTER = auto()
    FM_ERROR = auto()
    SLURM_ERROR = auto()
    TOO_SLOW = auto()
    BUSY = auto()
    QUEUED = auto()
    INTERNAL = auto()
    NOT_ADMIN = auto()
    VERSION = auto()


class Limit(StrEnum):
    """What had no room for a job that was refused with POOL_FULL."""

    POOL = auto()  # the fabric manager's, which all clusters share
    SHARE = auto()  # pool_share
    UNLICENSED = auto()  # what the licences leave open


# Each completes "the job was refused because".
CAUSES: dict[str, str] = {
    Code.POOL_FULL: "there was no room, under an unknown limit",
    Code.LICENSED_ONLY: "the free addresses were kept for licensed jobs",
    Code.IMPOSSIBLE: "the quota was larger than the pool",
    Code.NO_QUOTA: "the site's rules give such a job no addresses",
    Code.ABOVE_QUOTA: "the job required more addresses than it could have",
    Code.PAUSED: "the service was paused",
    Code.DISABLED: "collectives were switched off",
    Code.STOCK_PLUGIN: "Slurm's own plugin was still in charge",
    Code.NAMESAKE: "another cluster had the same name",
    Code.FM_ERROR: "the fabric manager failed",
    Code.SLURM_ERROR: "Slurm did not answer",
    Code.TOO_SLOW: "Slurm or the fabric manager was too slow",
    Code.BUSY: "the user had too many requests waiting",
    Code.QUEUED: "the step gave up while earlier ones were being served",
    Code.INTERNAL: "the daemon met an error",
    Code.NOT_OWNER: "the job was another user's",
    Code.NOT_RUNNING: "Slurm did not show the job as running",
    Code.BAD_REQUEST: "the request was malformed",
    Code.WRONG_CLUSTER: "it asked another cluster's daemon",
}
# In place of POOL_FULL's, if the limit is known.
LIMITS: dict[str | None, str] = {
    Limit.POOL: "the fabric's pool, which all clusters share, was full",
    Limit.SHARE: "this cluster's pool_share was used up",
    Limit.UNLICENSED: "the part of the pool that needs no licence was full",
}

# What a step that may wait does wait for. csrc/client/message.c has the same list.
PASSING = frozenset(
    {Code.POOL_FULL, Code.PAUSED, Code.FM_ERROR, Code.SLURM_ERROR}
    | {Code.TOO_SLOW, Code.BUSY, Code.QUEUED}
)
# Another daemon in the client's list could do better with these.
ELSEWHERE = frozenset(
    {Code.BUSY, Code.WRONG_CLUSTER, Code.NAMESAKE, Code.INTERNAL, Code.PAUSED}
    | {Code.FM_ERROR, Code.SLURM_ERROR, Code.TOO_SLOW, Code.VERSION}
)


class FmFault(StrEnum):
    """The kinds of failed request to the fabric manager, as the metrics label them."""

    TIMEOUT = auto()
    NETWORK = auto()
    TLS = auto()
    AUTH = auto()
    POOL_FULL = auto()
    CONFLICT = auto()
    HTTP = auto()
    BAD_REPLY = auto()
    OTHER = auto()


class SlingshotError(Exception):
    """Something failed. As text it is the `problem`, followed by the `remedy` if one is known."""

    def __init__(self, *args: object, remedy: str | None = None) -> None:
        super().__init__(*args)
        self.problem, self.remedy = str(self), remedy
        if remedy:
            self.args = (f"{self.problem}; {remedy}",)


class UsageError(SlingshotError):
    """A command was called in a way that cannot work."""


class ConfigError(SlingshotError):
    """The configuration is wrong or unreadable."""


class TryAgain(SlingshotError):
    """Nothing is wrong with the request, but it cannot be served now."""


class TooSlow(TryAgain):
    """A request's deadline passed while it was still waiting for somebody."""


class SlurmError(TryAgain):
    """Slurm gave no usable answer. That means "unknown", never "gone"."""


class SlurmSetupError(SlurmError):
    """Asking again will not help until somebody mends the installation."""


class FabricError(TryAgain):
    """The fabric manager, or its token endpoint, gave no usable answer."""

    def __init__(
        self,
        problem: str,
        fault: FmFault,
        *,
        remedy: str | None = None,
        status: int = 0,
        outage: bool = True,
        unsent: bool = False,
        transient: bool = True,
        retry_after: float = 0,
    ) -> None:
        super().__init__(problem, remedy=remedy)
        self.fault = fault
        self.status = status  # of HTTP, or 0
        self.outage = outage  # other records' requests might fail the same way
        self.unsent = unsent  # it cannot have arrived, so no record is to blame, or was made
        self.transient = transient  # the same request may well work in a moment
        self.retry_after = retry_after

    @property
    def timed_out(self) -> bool:
        return self.fault is FmFault.TIMEOUT and not self.status

    def again(self, retry_after: float) -> "FabricError":
        """A copy, for a request that is not sent because of this failure."""
        twin = FabricError(self.problem, self.fault, remedy=self.remedy)
        vars(twin).update(vars(self), retry_after=retry_after)
        return twin


class DeadConnection(FabricError):
    """A connection that had been kept open broke, or went silent. A new one may work."""


class AuthError(SlingshotError):
    """A message could not be signed, or its sender could not be established."""


class ProtocolError(SlingshotError):
    """A message does not follow the daemon's protocol."""


class Refused(SlingshotError):
    """A request was understood and turned down. `code` is a short, stable name for why."""

    def __init__(
        self, code: str, reason: str, *, remedy: str | None = None, limit: Limit | None = None
    ) -> None:
        super().__init__(reason, remedy=remedy)
        self.code, self.limit = code, limit


def code_of(error: SlingshotError) -> str:
    """Of a step that gets no grant because of `error`."""
    if isinstance(error, Refused):
        return error.code
    if isinstance(error, FabricError):
        return Code.FM_ERROR
    return Code.SLURM_ERROR if isinstance(error, SlurmError) else Code.TOO_SLOW


def limit_of(error: SlingshotError) -> Limit | None:
    return error.limit if isinstance(error, Refused) else None


def is_passing(error: SlingshotError) -> bool:
    """Whether waiting may mend it."""
    return code_of(error) in PASSING and not isinstance(error, SlurmSetupError)


class Namesake(SlingshotError):
    """Records under our cluster's name were made for jobs that this controller has not run."""

    def __init__(self, cluster: str, records: int) -> None:
        super().__init__(
            f"{records} record(s) at the fabric manager are from another cluster that is also "
            f"called {cluster}, so only records in the ledger are deleted, released or handed out",
            remedy="change ClusterName on the copy; or, only if no other cluster has this name, as "
            "after a wipe of Slurm's state, delete them with `slingshot-admin release --force`",
        )


@contextmanager
def on_os_error(kind: type[SlingshotError], problem: str, remedy: str) -> Iterator[None]:
    """Turns an OSError into a `kind`, with the system's reason added to `problem`."""
    try:
        yield
    except OSError as error:
        raise kind(f"{problem}: {error.strerror}", remedy=remedy) from None


def shortage(error: BaseException) -> str | None:
    """The cause and the remedy, if the system has denied us memory or a thread."""
    if isinstance(error, MemoryError):
        return "out of memory; free some, or raise the limit (ulimit -v, MemoryMax)"
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":  # Python's words
        return "cannot start a thread; free some memory, or raise ulimit -u, ulimit -v or TasksMax"
    if isinstance(error, ImportError) and "failed to map segment" in str(error):  # glibc's
        return f"{error}; raise ulimit -v, or mount its folder without noexec"
    return None
