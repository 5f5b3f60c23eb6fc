"""Notices when Slurm has been upgraded past the plugin on this host.

srun skips an `optional` plugin of another release, so the daemon would just hear nothing.
"""

from pathlib import Path

from slingshot.core.service import Service
from slingshot.errors import ConfigError
from slingshot.slurm import plugstack, versions
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.plugstack import PluginSettings


class LocalPlugin:
    """A host without the plugin, its line or srun has no fault: users may log in elsewhere."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._checked_with: SlurmConf | None = None
        self._srun: object = None  # identifies the file that `_release` was read from
        self._release: str | None = None
        self.settings = PluginSettings()
        self.error: str | None = None

    def check(self) -> None:
        """Looks once after each sweep, and asks slurmctld nothing. Raises ConfigError if stale."""
        slurm_settings = self._service.slurm.known_settings
        if slurm_settings and slurm_settings is not self._checked_with:
            self._checked_with = slurm_settings
            line = plugstack.first_line(slurm_settings.plugstack)
            self.settings = line.settings if line else PluginSettings()
            self.error = self._why_stale(line.plugin(slurm_settings)) if line else None
        if self.error:
            raise ConfigError(self.error)

    def _why_stale(self, plugin: Path) -> str | None:
        built = versions.built_for(plugin)
        installed = built and self._installed_release()
        if not installed or built == installed:
            return None
        return (
            f"the plugin on this host was built for Slurm {built}, so Slurm {installed} does not "
            f"load it; install a build for {installed} on every node"
        )

    def _installed_release(self) -> str | None:
        if not (srun := versions.find_srun(None)):
            return None
        file = srun, srun.stat().st_ctime_ns
        if file != self._srun or not self._release:
            self._srun, self._release = file, versions.installed_slurm_release()
        return self._release
