"""Writes files that others may read at any moment. Internal."""

import os
import tempfile
from pathlib import Path


def missing_folders(directory: Path) -> list[Path]:
    """What `make_directory` would make, outermost first."""
    return [path for path in (*reversed(directory.parents), directory) if not path.exists()]


def make_directory(directory: Path) -> None:
    """Every user's srun must reach the plugin, whatever the administrator's umask."""
    for folder in missing_folders(directory):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def publish(
    content: bytes, target: Path, mode: int, *, replace: bool = True, owner: int = -1
) -> Path:
    """Moves into place: running programs keep the old file, and new ones see a whole one.

    Without `replace`, an existing file raises FileExistsError.
    """
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchown(descriptor, owner, -1)
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        (os.replace if replace else os.link)(temporary, target)
    finally:
        Path(temporary).unlink(missing_ok=True)
    return target
