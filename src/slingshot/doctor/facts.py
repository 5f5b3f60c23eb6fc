"""What more than one check needs to know, each asked once."""

import os
from pathlib import Path
from typing import NamedTuple

from slingshot import slurm
from slingshot.config import Address, Config, config_path, load_config
from slingshot.doctor.background import Background
from slingshot.errors import ConfigError, TryAgain
from slingshot.model import Cluster
from slingshot.native.munge import Munge
from slingshot.slurm.plugstack import PluginLine, plugin_lines, plugstack_path
from slingshot.slurm.run import show_config


class Options(NamedTuple):
    config: str | None
    timeout: float  # for each answer
    jobs_per_node: int = 1
    # These three override the plugin's arguments.
    servers: list[Address] | None = None
    munge_socket: str | None = None
    daemon_user: str | None = None


class Unavailable(Exception):
    """A check lacks something that it needs. Another check reports that, if it is a fault."""


class Facts:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.config_file = config_path(options.config)
        self.config_error: ConfigError | None = None
        self.valid_config: Config | None = None
        self._settings = Background(show_config, "scontrol", options.timeout)
        try:
            self.valid_config = load_config(self.config_file)
            load_config(self.config_file, check_files=True)
        except ConfigError as error:
            self.config_error = error
        if config := self.valid_config:
            self.slurm = slurm.connect(config)
            self._cluster = Background(self.slurm.cluster, "Slurm", options.timeout)
            self._munge = Background(lambda: _echo(config.munge_socket), "munged", options.timeout)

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
        """As the daemon would see it. Raises TryAgain if Slurm does not say."""
        if not self.valid_config:
            raise Unavailable("needs a valid slingshot.conf")
        return self._cluster.result()

    def try_munge(self) -> None:
        """Raises SlingshotError unless the daemon's MUNGE socket works."""
        if not self.valid_config:
            raise Unavailable("needs a valid slingshot.conf")
        self._munge.result()

    def slurm_settings(self) -> dict[str, str]:
        try:
            return self._settings.result()
        except TryAgain:
            raise Unavailable("needs `scontrol show config`, which does not work here") from None

    def plugstack(self) -> tuple[Path, list[PluginLine]]:
        """The file, and its lines for our plugin. Raises ConfigError if it is unreadable."""
        try:
            path = plugstack_path(self.slurm_settings())
        except Unavailable:
            # The usual place is only a guess, so finding nothing there proves nothing.
            conf = os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf"
            path = Path(conf).with_name("plugstack.conf")
            if not plugin_lines(path):
                raise
        return path, plugin_lines(path)

    def plugin_line(self) -> PluginLine:
        try:
            return self.plugstack()[1][0]
        except (ConfigError, IndexError):
            raise Unavailable("needs the plugin's line in plugstack.conf") from None


def _echo(socket: Path | None) -> None:
    munge = Munge(socket)
    munge.decode(munge.encode(b"doctor"))
