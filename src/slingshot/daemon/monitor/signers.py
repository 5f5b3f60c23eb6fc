"""Tries out munged or Slurm's sack socket, without which the daemon can answer nobody."""

from concurrent.futures import Future
from functools import partial

from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Config
from slingshot.errors import AuthError, SlingshotError
from slingshot.model import Auth
from slingshot.protocol.auth import method, try_out

_ANSWER_SECONDS = 3  # as long as srun waits by default
_REMEDIES = {
    Auth.MUNGE: "start munged, or name its socket in munge_socket",
    Auth.SLURM: "start sackd, slurmd or slurmctld on this host",
}


class Signers:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._trials: dict[Auth, Future[None]] = {}
        # By method, why it does not work, or None if it does. Empty before the first check.
        self.errors: dict[Auth, str | None] = {}

    def check(self) -> None:
        """Raises AuthError if a method does not work."""
        self.errors = {auth: self._try(auth) for auth in self._config.auth}
        if errors := list(filter(None, self.errors.values())):
            raise AuthError("; ".join(errors))

    def _try(self, auth: Auth) -> str | None:
        socket, trial = self._config.munge_socket, self._trials.get(auth)
        # A frozen munged keeps the thread that called it, so it is given only one.
        if not trial or trial.done():
            work = partial(try_out, auth, socket, _ANSWER_SECONDS)
            trial = self._trials[auth] = SYSTEM.background(work, "signer")
        if not SYSTEM.wait(trial, _ANSWER_SECONDS):
            return f"{method(auth, socket).signer} does not answer; restart it"
        try:
            trial.result()
        except SlingshotError as error:
            return f"{error.problem}; {error.remedy or _REMEDIES[auth]}"
        return None
