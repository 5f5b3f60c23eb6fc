"""Which Slurm is installed, and which Slurm and architecture a file of ours was built for."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from slingshot.errors import SlingshotError
from slingshot.slurm.conf import CACHED_CONF, USUAL_CONF
from slingshot.slurm.run import change_slurm

# The releases whose switch interface csrc/switch/interface.h describes.
SWITCH_RELEASES = ("24.11", "25.05", "25.11", "26.05")
_MARKER = re.compile(rb"slingshot-built-for-slurm=(\d+\.\d+)\0")
_VERSION_MARKER = re.compile(rb"slingshot-plugin-version=([\w.+]+)\0")
_SWITCH_MARKER = re.compile(rb"slingshot-switch-built-for-slurm=(\d+\.\d+\.\d+)\0")
_CONF_MARKER = re.compile(rb"slingshot-default-slurm-conf=([^\0]+)\0")
# An ELF header's e_machine, with the name that `uname -m` gives it.
_ARCHITECTURES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}


def built_for(path: Path) -> str | None:
    """The Slurm release, such as "22.05", that a plugin file was built for.

    None if the file cannot be read or is not this plugin. The file is not loaded.
    """
    try:
        return release_of(path.read_bytes())
    except OSError:
        return None


def release_of(plugin: bytes) -> str | None:
    found = _MARKER.search(plugin)
    return found[1].decode() if found else None


def version_of(plugin: bytes) -> str | None:
    """Our own version, from a plugin's file. None if it has no such mark."""
    found = _VERSION_MARKER.search(plugin)
    return found[1].decode() if found else None


def wrong_architecture(binary: bytes, host: str = os.uname().machine) -> str | None:
    """Such as "built for x86_64, not aarch64". The loader itself says "No such file"."""
    built = _ARCHITECTURES.get(binary[18:20]) if binary.startswith(b"\x7fELF") else None
    return None if built in (None, host) else f"built for {built}, not {host}"


def switch_built_for(path: Path) -> str | None:
    """Like `built_for`, for the switch plugin, with all three numbers: "24.11.5"."""
    try:
        found = _SWITCH_MARKER.search(path.read_bytes())
    except OSError:
        return None
    return found[1].decode() if found else None


def slurm_conf_of(notify: bytes) -> Path | None:
    """What a slingshot-notify reads if SLURM_CONF is unset. None if it needs arguments."""
    found = _CONF_MARKER.search(notify)
    return Path(os.fsdecode(found[1])) if found else None


def default_slurm_conf(slurm_prefix: Path | None) -> Path:
    """Where Slurm was built to look. No header or command tells, but its library holds the path."""
    srun = find_srun(slurm_prefix)
    prefix = slurm_prefix or (srun.parent.parent if srun else Path("/usr"))
    for library in *prefix.glob("lib*/libslurm.so*"), *prefix.glob("lib/*/libslurm.so*"):
        with suppress(OSError):
            for found in re.findall(rb"\0(/[\w/.+@-]+/slurm\.conf)(?=\0)", library.read_bytes()):
                if (path := Path(found.decode())) != CACHED_CONF:
                    return path
    return USUAL_CONF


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
