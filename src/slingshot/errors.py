"""The exceptions of this package. Only the command line turns them into exit codes."""


class SlingshotError(Exception):
    """Something failed. The message says what, why and, if known, the remedy."""


class UsageError(SlingshotError):
    """A command was called in a way that cannot work."""


class ConfigError(SlingshotError):
    """The configuration is wrong or unreadable."""


class TryAgain(SlingshotError):
    """Nothing is wrong with the request, but it cannot be served now."""


class SlurmError(TryAgain):
    """Slurm gave no usable answer. That means "unknown", never "gone"."""


class FabricError(TryAgain):
    """The fabric manager, or its token endpoint, gave no usable answer.

    `cause` names the kind of failure without the record that met it. `status` is the HTTP
    status, or 0. `outage` says that requests for other records would fail as well.
    """

    def __init__(
        self,
        message: str,
        cause: str,
        *,
        status: int = 0,
        outage: bool = True,
        retry_after: float = 0,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.status = status
        self.outage = outage
        self.retry_after = retry_after

    @property
    def timed_out(self) -> bool:
        return self.cause == "timed_out"


class MungeError(SlingshotError):
    """MUNGE could not make or read a credential."""


class ProtocolError(SlingshotError):
    """A message does not follow the daemon's protocol."""


class Refused(SlingshotError):
    """A request was understood and turned down. `code` is a short, stable name for why."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
