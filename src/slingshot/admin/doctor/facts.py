"""What more than one check needs to know, each asked once."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from slingshot import slurm
from slingshot.admin.findings import Unavailable
from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Config, config_path, load_config
from slingshot.config.lines import Source
from slingshot.config.reader import read_config
from slingshot.core.shares import capacity
from slingshot.errors import ConfigError, TryAgain
from slingshot.model import Auth, Cluster
from slingshot.protocol.auth import try_out
from slingshot.protocol.discovery import Overrides
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.conf import SlurmConf, local_slurm_conf
from slingshot.slurm.plugstack import PluginLine, PluginSettings, arguments_from_srun, plugin_lines
from slingshot.slurm.reservation import Reservations, read_reservations

T = TypeVar("T")

_SIGNERS = {Auth.MUNGE: "munged", Auth.SLURM: "Slurm's sack socket"}


class Options(NamedTuple):
    config: str | None
    timeout: float  # for each answer
    jobs_per_node: int
    overrides: Overrides


class Background(Generic[T]):
    """Starts `work` at once, and gives `who` so many seconds to answer."""

    def __init__(self, work: Callable[[], T], who: str, seconds: float) -> None:
        self._outcome = SYSTEM.background(work, who)
        self._deadline = time.monotonic() + seconds
        self._too_late = f"{who} gave no answer within {seconds:g} s"
        self._given_up = False

    def result(self) -> T:
        """Returns or raises what `work` did. Raises TryAgain if it took too long."""
        if self._given_up or not SYSTEM.wait(self._outcome, self._deadline - time.monotonic()):
            self._given_up = True  # a late answer would make later checks contradict earlier ones
            raise TryAgain(self._too_late)
        return self._outcome.result()


class Facts:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.config_file = config_path(options.config)
        self.config_error: ConfigError | None = None
        self.valid_config: Config | None = None
        source = Source(self.config_file)
        try:
            self.valid_config = read_config(source)
            load_config(self.config_file, check_files=True)
        except ConfigError as error:
            self.config_error = error
        self.config_files = [self.config_file, *source.included]
        by_scontrol: slurm.Slurm = SlurmCommands(own_jobs_only=True)
        if config := self.valid_config:
            self.slurm = slurm.connect(config)
            by_scontrol = by_scontrol if config.slurmrestd_url else self.slurm
            self._cluster = Background(self.slurm.cluster, "Slurm", options.timeout)
            trial = partial(try_out, munge_socket=config.munge_socket, seconds=options.timeout)
            self._trials = {
                auth: Background(partial(trial, auth), _SIGNERS[auth], options.timeout)
                for auth in config.auth
            }
        self._settings = Background(partial(_settings, by_scontrol), "scontrol", options.timeout)

    def ask(self, who: str, question: Callable[[], T]) -> T:
        return Background(question, who, self.options.timeout).result()

    @property
    def config(self) -> Config:
        if not self.valid_config:
            raise Unavailable("needs a valid slingshot.conf")
        return self.valid_config

    def fm_config(self) -> Config:
        """The settings, if they are enough to call the fabric manager."""
        if not self.config.fm_url:
            raise Unavailable("fm_url is not set")
        if self.config_error:
            raise Unavailable("needs the files that slingshot.conf names")
        return self.config

    def cluster(self) -> Cluster:
        """As the daemon would see it. Needs `config`. Raises TryAgain if Slurm does not say."""
        return self._cluster.result()

    def is_trial(self) -> bool:
        try:
            return self.slurm_settings().is_trial
        except Unavailable:
            return False

    def share(self) -> int:
        """The addresses that this cluster may have now."""
        return capacity(self.config.for_trial if self.is_trial() else self.config)

    def require_slurm(self) -> None:
        try:
            self.cluster()
        except TryAgain:
            raise Unavailable("needs an answer from Slurm") from None

    def try_auth(self, auth: Auth) -> None:
        """Raises SlingshotError unless this one of the daemon's methods works here."""
        self._trials[auth].result()

    def slurm_settings(self) -> SlurmConf:
        try:
            return self._settings.result()
        except TryAgain:
            raise Unavailable("needs `scontrol show config`, which does not work here") from None

    def reservations(self) -> Reservations | None:
        """None if scontrol does not tell, which other checks report."""
        try:
            self.slurm_settings()
            return self.ask("Slurm", read_reservations)
        except (Unavailable, TryAgain):
            return None

    def plugstack(self) -> tuple[Path, list[PluginLine]]:
        """The file, and its lines for our plugin. Raises ConfigError if it is unreadable."""
        try:
            path = self.slurm_settings().plugstack
        except Unavailable:
            # The usual place is only a guess, so finding nothing there proves nothing.
            path = local_slurm_conf().plugstack
            if not plugin_lines(path):
                raise
        if not (lines := plugin_lines(path)) and arguments_from_srun():
            raise Unavailable("srun here fetches plugstack.conf: check it on slurmctld's host")
        return path, lines

    def plugin_line(self) -> PluginLine:
        try:
            return self.plugstack()[1][0]
        except (ConfigError, IndexError):
            raise Unavailable("needs the plugin's line in plugstack.conf") from None

    def plugin_settings(self) -> PluginSettings:
        settings = self.plugin_line().settings
        if settings.problems:
            raise Unavailable("needs valid arguments for the plugin")
        return settings


def _settings(source: slurm.Slurm) -> SlurmConf:
    """From the same query as the cluster's. They are there even if this user may not sweep."""
    with suppress(TryAgain):
        source.cluster()
    if not source.known_settings:
        raise TryAgain
    return source.known_settings
