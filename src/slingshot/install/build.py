"""Compiles the SPANK plugin, slingshot-notify and the C client against the site's Slurm.

Slurm loads a plugin only if it was built for the same major.minor release, so the package
carries source, not binaries.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slingshot.errors import SlingshotError
from slingshot.install.files import DATA, make_directory, publish

PLUGIN = "spank_slingshot.so"
NOTIFY = "slingshot-notify"
LIBRARY = "libslingshot_client.a"
HEADER = "slingshot_client.h"
MODES = {PLUGIN: 0o755, NOTIFY: 0o755, LIBRARY: 0o644, HEADER: 0o644}

_CFLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-fPIC", "-pthread")
_HARDENING = ("-fstack-protector-strong",)
_MARKER = re.compile(rb"slingshot-built-for-slurm=(\d+\.\d+)\0")
_SRUN_TIMEOUT = 20


class BuildError(SlingshotError):
    """The plugin could not be built."""


def build_plugin(directory: Path, slurm_prefix: Path | None = None) -> list[Path]:
    """Build everything into `directory`, and return the files written.

    Each file is replaced atomically, and none is unless all of them compiled.
    """
    built = compile_plugin(slurm_prefix)
    try:
        make_directory(directory)
        return [publish(built[name], directory / name, mode) for name, mode in MODES.items()]
    except OSError as error:
        raise BuildError(
            f"cannot write to {directory}: {error.strerror}; name a folder that you may write"
        ) from error


def compile_plugin(slurm_prefix: Path | None = None) -> dict[str, bytes]:
    """The content of each file in MODES."""
    with tempfile.TemporaryDirectory(prefix="slingshot-build-") as scratch:
        work = Path(scratch)
        compiler = _find_compiler(work, slurm_prefix)
        _compile(compiler, _check_headers(compiler, slurm_prefix))
        return {name: (work / name).read_bytes() for name in MODES}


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


def installed_slurm_release(slurm_prefix: Path | None = None) -> str | None:
    """The release of the srun under `slurm_prefix` or on PATH; None if no srun tells."""
    srun = _find_srun(slurm_prefix)
    if srun is None:
        return None
    # Some releases read slurm.conf even for --version, and search DNS if there is none.
    with tempfile.TemporaryDirectory(prefix="slingshot-srun-") as scratch:
        conf = Path(scratch, "slurm.conf")
        conf.write_text("ClusterName=version\nSlurmctldHost=localhost\n")
        try:
            result = subprocess.run(
                [srun, "--version"],
                env={**os.environ, "SLURM_CONF": str(conf)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SRUN_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
    found = re.search(rb"^slurm\S* (\d+\.\d+)", result.stdout, re.MULTILINE)
    return found[1].decode() if found else None


@dataclass(frozen=True)
class _Compiler:
    command: Sequence[str]
    work: Path

    def run(self, *arguments: str | Path, source: str = "") -> subprocess.CompletedProcess[str]:
        return _run([*self.command, *arguments], source)

    def build(self, name: str, *arguments: str | Path) -> Path:
        _require_success(self.run("-o", self.work / name, *arguments), name)
        return self.work / name

    def preprocess(self, source: str) -> subprocess.CompletedProcess[str]:
        return self.run("-E", "-P", "-x", "c", "-", source=source)


def _run(command: Sequence[str | Path], source: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")


def _require_success(result: subprocess.CompletedProcess[str], name: str) -> None:
    if result.returncode != 0:
        command = shlex.join(str(word) for word in result.args)
        raise BuildError(f"building {name} failed:\n{command}\n{result.stderr.rstrip()}")


def _words(variable: str, default: str = "") -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, "")) or default.split()
    except ValueError as error:
        raise BuildError(f"cannot read ${variable}: {error}; check its quotes") from error


def _tool(variable: str, default: str, package: str) -> list[str]:
    command = _words(variable, default)
    if shutil.which(command[0]) is None:
        raise BuildError(
            f"{command[0]} was not found; install {package} (Debian and RPM), or set ${variable}"
        )
    return command


def _find_srun(slurm_prefix: Path | None) -> Path | None:
    found = shutil.which("srun", path=None if slurm_prefix is None else slurm_prefix / "bin")
    return Path(found).resolve() if found else None


def _slurm_include_flags(slurm_prefix: Path | None) -> list[str]:
    srun = _find_srun(None)
    prefix = slurm_prefix or (srun.parent.parent if srun else None)
    if prefix is not None and (prefix / "include/slurm/spank.h").is_file():
        include = (prefix / "include").resolve()
        # The compiler searches this one already, after any that CFLAGS names.
        return [] if include == Path("/usr/include") and not slurm_prefix else [f"-I{include}"]
    if slurm_prefix is not None:
        raise BuildError(
            f"{slurm_prefix}/include/slurm/spank.h does not exist; --slurm-prefix takes the folder "
            "that holds Slurm's bin and include (from libslurm-dev on Debian, slurm-devel on RPM)"
        )
    return []


def _find_compiler(work: Path, slurm_prefix: Path | None) -> _Compiler:
    command = [
        *_tool("CC", "cc" if shutil.which("cc") else "gcc", "gcc"),
        *_CFLAGS,
        *_HARDENING,
        f"-I{DATA / 'client'}",
        *_slurm_include_flags(slurm_prefix),
        *_words("CPPFLAGS"),
        *_words("CFLAGS"),
    ]
    return _Compiler(command, work)


def _check_headers(compiler: _Compiler, slurm_prefix: Path | None) -> str:
    """Return the release of the Slurm headers that the compiler finds."""
    libc = compiler.preprocess("#include <stdio.h>\n")
    if libc.returncode != 0:
        raise BuildError(
            "the C compiler does not work; check $CC and $CFLAGS, and install libc6-dev (Debian) "
            f"or glibc-devel (RPM). It said:\n{libc.stderr.rstrip()}"
        )
    if compiler.preprocess("#include <munge.h>\n").returncode != 0:
        raise BuildError(
            "munge.h was not found; install libmunge-dev (Debian) or munge-devel (RPM), "
            "or name its folder in $CFLAGS with -I"
        )
    slurm = compiler.preprocess("#include <slurm/spank.h>\nrelease SLURM_VERSION_NUMBER\n")
    if slurm.returncode != 0:
        raise BuildError(
            "slurm/spank.h was not found; install libslurm-dev (Debian) or slurm-devel (RPM), "
            "or give --slurm-prefix"
        )
    number = re.search(r"^release\s+0x([0-9a-fA-F]{6})\s*\Z", slurm.stdout, re.MULTILINE)
    if number is None:
        raise BuildError("slurm/spank.h names no release; use the headers of Slurm 22.05 or later")
    major, minor, _ = bytes.fromhex(number[1])
    release = f"{major}.{minor:02}"

    installed = installed_slurm_release(slurm_prefix)
    if installed not in (None, release):
        raise BuildError(
            f"the headers are of Slurm {release} but {_find_srun(slurm_prefix)} is {installed}, "
            f"and would not load the plugin; install {installed}'s libslurm-dev (Debian) or "
            "slurm-devel (RPM), or give --slurm-prefix"
        )
    return release


def _compile(compiler: _Compiler, release: str) -> None:
    client, spank, work = DATA / "client", DATA / "spank", compiler.work
    archiver = _tool("AR", "ar", "binutils")
    objects = [compiler.build(f"{c.stem}.o", "-c", c) for c in sorted(client.glob("*.c"))]
    _require_success(_run([*archiver, "rcs", work / LIBRARY, *objects]), LIBRARY)
    shutil.copyfile(client / HEADER, work / HEADER)

    settings = compiler.build("settings.o", "-c", spank / "settings.c")
    common: list[str | Path] = [settings, *objects, *_words("LDFLAGS"), "-lmunge"]
    compiler.build(NOTIFY, spank / "notify.c", *common)
    compiler.build(
        PLUGIN,
        "-shared",
        f'-DSLINGSHOT_SLURM_RELEASE="{release}"',
        # Not -Wl, which would split a path that holds a comma.
        "-Xlinker",
        f"--version-script={spank / 'exports.map'}",
        # srun unloads its plugins at exit, when a thread of ours may still be stuck in a lookup.
        "-Wl,-z,nodelete",
        spank / "plugin.c",
        spank / "carrier.c",
        *common,
    )
