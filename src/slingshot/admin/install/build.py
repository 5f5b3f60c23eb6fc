"""Compiles the SPANK plugin, slingshot-notify and the C client against the site's Slurm.

Slurm loads a SPANK plugin only if it was built for the same major.minor release, and the optional
switch plugin only for the very same version. So the package carries source, not binaries.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from slingshot import __version__
from slingshot.admin.install.samples import DATA
from slingshot.errors import SlingshotError, on_os_error
from slingshot.files import make_directory, publish
from slingshot.slurm.conf import default_slurm_conf
from slingshot.slurm.plugstack import NOTIFY, PLUGIN, SWITCH_PLUGIN
from slingshot.slurm.versions import SWITCH_RELEASES, find_srun, installed_slurm_version, release_in

LIBRARY = "libslingshot_client.a"
HEADER = "slingshot_client.h"
MODES = {PLUGIN: 0o755, NOTIFY: 0o755, LIBRARY: 0o644, HEADER: 0o644}

_CFLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-fPIC", "-pthread")
_SLURM_HEADERS = "libslurm-dev (Debian) or slurm-devel (RPM), or give --slurm-prefix"


class BuildError(SlingshotError):
    """The plugin could not be built."""


def build_plugin(
    directory: Path, slurm_prefix: Path | None = None, *, switch: bool = False
) -> list[Path]:
    """Build into `directory`, with `switch` the switch plugin too, and return the files written.

    Each file is replaced atomically, and none is unless all of them compiled.
    """
    built = compile_plugin(slurm_prefix, switch=switch)
    remedy = "name a folder that you may write"
    with on_os_error(BuildError, f"cannot write to {directory}", remedy):
        make_directory(directory)
        modes = MODES | {SWITCH_PLUGIN: 0o755}
        return [publish(content, directory / name, modes[name]) for name, content in built.items()]


def compile_plugin(slurm_prefix: Path | None = None, *, switch: bool = False) -> dict[str, bytes]:
    """The content of each file in MODES, and with `switch` of the switch plugin."""
    with tempfile.TemporaryDirectory(prefix="slingshot-build-") as scratch:
        work = Path(scratch)
        compiler = _Compiler(work, slurm_prefix)
        version = _check_headers(compiler, slurm_prefix, switch)
        common = _compile_common(compiler, default_slurm_conf(slurm_prefix))
        compiler.plugin(
            PLUGIN, "spank", f'-DSLINGSHOT_SLURM_RELEASE="{release_in(version)}"', *common
        )
        names = list(MODES)
        if switch:
            define = f'-DSLINGSHOT_SLURM_VERSION="{version}"'
            compiler.plugin(SWITCH_PLUGIN, "switch", define, *common)
            names.append(SWITCH_PLUGIN)
        return {name: (work / name).read_bytes() for name in names}


def compile_program(folder: str, *flags: str) -> bytes:
    """A program from one folder of C sources, which needs nothing but the C library."""
    with tempfile.TemporaryDirectory(prefix="slingshot-build-") as scratch:
        compiler = _Compiler(Path(scratch), None)
        return compiler.build(folder, *flags, *_sources(folder), *_words("LDFLAGS")).read_bytes()


class _Compiler:
    def __init__(self, work: Path, slurm_prefix: Path | None) -> None:
        self.work = work
        self._command = [
            *_tool("CC", "cc" if shutil.which("cc") else "gcc", "gcc"),
            *_CFLAGS,
            "-fstack-protector-strong",
            f'-DSLINGSHOT_VERSION="{__version__}"',
            f"-I{DATA / 'client'}",
            f"-I{DATA / 'common'}",
            *_slurm_include_flags(slurm_prefix),
            *_words("CPPFLAGS"),
            *_words("CFLAGS"),
        ]

    def build(self, name: str, *arguments: str | Path) -> Path:
        _require_success(_run([*self._command, "-o", self.work / name, *arguments]), name)
        return self.work / name

    def plugin(self, name: str, folder: str, *arguments: str | Path) -> None:
        self.build(
            name,
            "-shared",
            # Not -Wl, which would split a path that holds a comma.
            "-Xlinker",
            f"--version-script={DATA / folder / 'exports.map'}",
            # Slurm unloads its plugins at exit, when a thread of ours may still be running.
            "-Wl,-z,nodelete",
            *_sources(folder),
            *arguments,
        )

    def objects(self, folder: str) -> list[Path]:
        return [self.build(f"{c.stem}.o", "-c", c) for c in _sources(folder)]

    def preprocess(self, source: str) -> subprocess.CompletedProcess[str]:
        return _run([*self._command, "-E", "-P", "-x", "c", "-"], source)


def _sources(folder: str) -> list[Path]:
    return sorted((DATA / folder).glob("*.c"))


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
        raise BuildError(f"cannot read ${variable}: {error}", remedy="check its quotes") from error


def _tool(variable: str, default: str, package: str) -> list[str]:
    command = _words(variable, default)
    if shutil.which(command[0]) is None:
        remedy = f"install {package} (Debian and RPM), or set ${variable}"
        raise BuildError(f"{command[0]} was not found", remedy=remedy)
    return command


def _slurm_include_flags(slurm_prefix: Path | None) -> list[str]:
    srun = find_srun(None)
    prefix = slurm_prefix or (srun.parent.parent if srun else None)
    if prefix is not None and (prefix / "include/slurm/spank.h").is_file():
        include = (prefix / "include").resolve()
        # The compiler searches this one already, after any that CFLAGS names.
        return [] if include == Path("/usr/include") and not slurm_prefix else [f"-I{include}"]
    if slurm_prefix is not None:
        raise BuildError(
            f"{slurm_prefix}/include/slurm/spank.h does not exist",
            remedy="--slurm-prefix takes the folder that holds Slurm's bin and include (from "
            "libslurm-dev on Debian, slurm-devel on RPM)",
        )
    return []


def _check_headers(compiler: _Compiler, slurm_prefix: Path | None, switch: bool) -> str:
    """Return the version of the Slurm headers that the compiler finds, such as "24.11.5"."""
    if (libc := compiler.preprocess("#include <stdio.h>\n")).returncode != 0:
        remedy = "check $CC and $CFLAGS, and install libc6-dev (Debian) or glibc-devel (RPM)"
        said = libc.stderr.rstrip()
        raise BuildError("the C compiler does not work", remedy=f"{remedy}. It said:\n{said}")
    slurm = compiler.preprocess("#include <slurm/spank.h>\nrelease SLURM_VERSION_NUMBER\n")
    if slurm.returncode != 0:
        raise BuildError("slurm/spank.h was not found", remedy=f"install {_SLURM_HEADERS}")
    number = re.search(r"^release\s+0x([0-9a-fA-F]{6})\s*\Z", slurm.stdout, re.MULTILINE)
    if number is None:
        raise BuildError(
            "slurm/spank.h names no release", remedy="use headers of Slurm 22.05 or later"
        )
    major, minor, micro = bytes.fromhex(number[1])
    version = f"{major}.{minor:02}.{micro}"
    if switch and release_in(version) not in SWITCH_RELEASES:
        raise BuildError(
            f"the switch interface of Slurm {release_in(version)} is not known, only that of "
            + ", ".join(SWITCH_RELEASES),
            remedy="leave out --switch, and keep SwitchType as it was without this plugin",
        )

    headers, installed = version, installed_slurm_version(slurm_prefix)
    if not switch:
        headers, installed = release_in(headers), installed and release_in(installed)
    if installed not in (None, headers):
        problem = f"the headers are of Slurm {headers} but {find_srun(slurm_prefix)} is {installed}"
        remedy = f"install {installed}'s {_SLURM_HEADERS}"
        raise BuildError(f"{problem}, and would not load the plugin", remedy=remedy)
    return version


def _compile_common(compiler: _Compiler, slurm_conf: Path) -> list[str | Path]:
    """Build the C client and slingshot-notify, and return what a plugin is to be linked with."""
    client, work = DATA / "client", compiler.work
    archiver = _tool("AR", "ar", "binutils")
    objects = compiler.objects("client")
    _require_success(_run([*archiver, "rcs", work / LIBRARY, *objects]), LIBRARY)
    shutil.copyfile(client / HEADER, work / HEADER)

    common: list[str | Path] = [*compiler.objects("common"), *objects]
    common += [*_words("LDFLAGS"), "-ldl"]
    compiler.build(NOTIFY, f'-DSLINGSHOT_SLURM_CONF="{slurm_conf}"', *_sources("notify"), *common)
    return common
