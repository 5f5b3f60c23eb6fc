"""Which Slurm is installed, and which Slurm and architecture a file of ours was built for."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from slingshot.errors import SlingshotError
from slingshot.slurm.run import change_slurm

# The releases whose switch interface csrc/switch/interface.h describes.
SWITCH_RELEASES = ("24.11", "25.05", "25.11", "26.05")
# An ELF header's e_machine, with the name that `uname -m` gives it.
_ARCHITECTURES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}


def built_for(plugin: Path | bytes) -> str | None:
    """The Slurm release, such as "22.05", that a plugin was built for."""
    return _mark(plugin, rb"slingshot-built-for-slurm=(\d+\.\d+)\0")


def version_of(plugin: Path) -> str | None:
    """Our own version."""
    return _mark(plugin, rb"slingshot-plugin-version=([\w.+]+)\0")


def switch_built_for(plugin: Path) -> str | None:
    """Like `built_for`, for the switch plugin, with all three numbers: "24.11.5"."""
    return _mark(plugin, rb"slingshot-switch-built-for-slurm=(\d+\.\d+\.\d+)\0")


def slurm_conf_of(notify: Path | bytes) -> Path | None:
    """What a slingshot-notify reads if SLURM_CONF is unset. None if it needs arguments."""
    found = _mark(notify, rb"slingshot-default-slurm-conf=([^\0]+)\0")
    return Path(found) if found else None


def wrong_architecture(binary: bytes, host: str = os.uname().machine) -> str | None:
    """Such as "built for x86_64, not aarch64". The loader itself says "No such file"."""
    built = _ARCHITECTURES.get(binary[18:20]) if binary.startswith(b"\x7fELF") else None
    return None if built in (None, host) else f"built for {built}, not {host}"


def _mark(file: Path | bytes, pattern: bytes) -> str | None:
    """None if the file cannot be read, or has no such mark. The file is not loaded."""
    with suppress(OSError):
        if found := re.search(pattern, file if isinstance(file, bytes) else file.read_bytes()):
            return os.fsdecode(found[1])
    return None


def installed_slurm_release(slurm_prefix: Path | None = None) -> str | None:
    """The release of the srun under `slurm_prefix` or on PATH; None if no srun tells."""
    version = installed_slurm_version(slurm_prefix)
    return version and release_in(version)


def release_in(version: str) -> str:
    return ".".join(version.split(".")[:2])


def installed_slurm_version(slurm_prefix: Path | None = None) -> str | None:
    """Like `installed_slurm_release`, with the third number too."""
    srun = find_srun(slurm_prefix)
    if srun is None:
        return None
    # Some releases read slurm.conf even for --version, and search DNS if there is none.
    with tempfile.TemporaryDirectory(prefix="slingshot-srun-") as scratch:
        conf = Path(scratch, "slurm.conf")
        conf.write_text("ClusterName=version\nSlurmctldHost=localhost\n")
        try:
            version = change_slurm(str(srun), "--version", SLURM_CONF=str(conf))
        except SlingshotError:
            return None
    found = re.search(r"(?m)^slurm\S* (\d+\.\d+(?:\.\d+)?)", version)
    return found[1] if found else None


def find_srun(slurm_prefix: Path | None) -> Path | None:
    found = shutil.which("srun", path=None if slurm_prefix is None else slurm_prefix / "bin")
    return Path(found).resolve() if found else None
