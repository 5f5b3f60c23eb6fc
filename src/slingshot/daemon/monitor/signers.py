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
        self.error = "authentication has not been checked yet"  # empty if every method works

    def check(self) -> None:
        """Raises AuthError if a method does not work."""
        self.error = "; ".join(filter(None, map(self._try, self._config.auth)))
        if self.error:
            raise AuthError(self.error)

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
