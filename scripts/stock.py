"""Builds Debian's Slurm with switch/hpe_slingshot and a pretend NIC, and runs tests/stock on it.

Debian's binary packages lack that plugin. The build is kept for the next run and for `make bench`:
delete it to get a newer Slurm. Arguments after `--` go to pytest.

example:
  .venv/bin/python scripts/stock.py -- -k migration
"""

import argparse
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from trees import CHECKOUT

SUITE = "trixie"
NIC = CHECKOUT / "tests/stock/nic"
CONFIGURE = ["--enable-multiple-slurmd", "--disable-debug", "--disable-x11", "CFLAGS=-O2"]
# The folders under src/ that a private cluster needs, libraries first.
LIBRARIES = "common conmgr interfaces api curl bcast stepmgr"
PROGRAMS = "slurmctld slurmd srun sbatch salloc scancel scontrol sinfo squeue"
PLUGINS = """auth/munge cred/common cred/munge gpu/common gpu/generic hash/common_xkcp hash/k12
    mpi/pmi2 prep/script priority proctrack/pgid sched/backfill select serializer/json
    switch/hpe_slingshot tls/none topology/common topology/default"""
FOLDERS = [*LIBRARIES.split(), *PROGRAMS.split(), *(f"plugins/{name}" for name in PLUGINS.split())]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cache", type=Path, default="/var/cache/slurm-slingshot")
    parser.add_argument("--build-only", action="store_true", help="run no tests")
    parser.add_argument("pytest_args", nargs="*", metavar="PYTEST_ARG")
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("the tests need root")
    # Tests run as other users, who must be able to read the build.
    os.umask(0o022)

    prefix = args.cache.resolve() / "stock"
    try:
        _provide(prefix)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"cannot build Slurm: {error}\nSee {prefix.with_suffix('.log')}", file=sys.stderr)
        return 1
    if args.build_only:
        return 0
    pytest = [sys.executable, "-m", "pytest", "tests/stock", *args.pytest_args]
    return subprocess.call(pytest, cwd=CHECKOUT, env=os.environ | {"STOCK_SLURM": str(prefix)})


def _provide(prefix: Path) -> None:
    """Builds, unless `prefix` holds a finished build from the same recipe."""
    sources = [path.read_text() for path in sorted(NIC.rglob("*.[ch]"))]
    recipe = hashlib.sha256(repr([SUITE, CONFIGURE, FOLDERS, sources]).encode()).hexdigest()
    stamp = prefix / "built"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == recipe:
            return
        print(f"Building Debian {SUITE}'s Slurm in {prefix}: a few minutes", file=sys.stderr)
        if prefix.exists():
            shutil.rmtree(prefix)
        with tempfile.TemporaryDirectory(prefix="slingshot-stock-") as scratch:
            build = _Build(prefix, Path(scratch))
            build.nic()
            build.slurm(build.download())
        stamp.write_text(recipe)


class _Build:
    def __init__(self, prefix: Path, scratch: Path) -> None:
        self._prefix = prefix
        self._scratch = scratch
        self._log = prefix.with_suffix(".log")
        self._log.write_text("")

    def nic(self) -> None:
        shutil.copytree(NIC / "libcxi", self._prefix / "nic/include/libcxi")
        library = self._prefix / "nic/lib64/libcxi.so"
        library.parent.mkdir()
        self._run("cc", "-shared", "-fPIC", "-Wall", "-Werror", NIC / "nic.c", "-o", library)

    def download(self) -> Path:
        source = self._scratch / "slurm"
        self._run(sys.executable, CHECKOUT / "scripts/debian_source.py", SUITE, "slurm-wlm", source)
        return source

    def slurm(self, source: Path) -> None:
        places = f"--prefix={self._prefix}", f"--with-hpe-slingshot={self._prefix}/nic"
        self._run("./configure", *places, *CONFIGURE, folder=source)
        for name in FOLDERS:
            self._run("make", f"-j{os.cpu_count()}", folder=source / "src" / name)
            self._run("make", "install", folder=source / "src" / name)
        self._run("make", "install-pkgincludeHEADERS", folder=source)
        # Without json-c or libcurl, make leaves the plugin out and still succeeds.
        (self._prefix / "lib/slurm/switch_hpe_slingshot.so").stat()

    def _run(self, *argv: str | Path, folder: Path | None = None) -> None:
        with self._log.open("a") as log:
            subprocess.run(argv, cwd=folder or self._scratch, stdout=log, stderr=log, check=True)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
