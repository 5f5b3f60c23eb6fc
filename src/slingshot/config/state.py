"""Finds the folder in which the daemon keeps what outlasts a restart. Internal."""

import errno
import os
import tempfile
from pathlib import Path

from slingshot.config.settings import Config
from slingshot.errors import ConfigError
from slingshot.files import publish
from slingshot.logs import log

DEFAULT_STATE_DIR = Path("/var/lib/slurm-slingshot")
# These are no mistake in the settings, and must not keep the daemon from granting.
_DISK_TROUBLE = errno.ENOSPC, errno.EDQUOT, errno.EIO


def state_path(config: Config) -> Path:
    """Where the folder is or would be. It touches nothing, so it suits commands that only read."""
    # systemd joins a unit's StateDirectory= entries with colons.
    from_systemd = os.environ.get("STATE_DIRECTORY", "").split(":")[0]
    return config.state_dir or Path(from_systemd or DEFAULT_STATE_DIR)


def replace_file(file: Path, text: str) -> None:
    """After a crash the file is the old one or the new one. Raises OSError."""
    # cron runs as root, and the daemon may be SlurmUser.
    owner = file.parent.stat().st_uid if os.geteuid() == 0 else -1
    publish(text.encode(), file, 0o600, owner=owner)
    sync_folder(file.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def prepare_state_dir(config: Config) -> Path | None:
    """Makes the folder. The daemon calls it once, and works from memory if the answer is None.

    Trouble with the disk may pass, so then the answer is still the folder. Raises ConfigError if
    `state_dir` itself names one that cannot be written.
    """
    folder = state_path(config)
    try:
        folder.mkdir(0o750, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        problem = f"cannot write in {folder}: {error.strerror}"
        if error.errno in _DISK_TROUBLE:
            log.warning("%s, so the history stays in memory until that is mended", problem)
            return folder
        remedy = "give the daemon's user that folder, or set state_dir to another"
        if error.errno == errno.EROFS:
            remedy = "under systemd, name it in the unit's ReadWritePaths=; or choose another"
        if config.state_dir:
            raise ConfigError(f"state_dir: {problem}", remedy=remedy) from None
        log.warning("%s, so history and a pause will not outlast a restart; %s", problem, remedy)
        return None
    return folder
