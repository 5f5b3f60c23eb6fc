"""Builds the Debian or RPM packages, for the system and the Slurm release that it runs on.

  slurm-slingshot         slingshot-admin with its Python libraries, for the daemon's host
  slurm-slingshot-plugin  the plugin and slingshot-notify, for every other host; no Python

Building slurm-slingshot needs pip and a package index. Building the plugin's
package alone, and installing either, need neither.

example:
  python3 packaging/build.py deb
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import deb
import rpm
from contents import CHECKOUT, PYTHON, PackagingError, stage_daemon, stage_plugin

FORMATS = {"deb": deb, "rpm": rpm}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("formats", nargs="+", choices=FORMATS)
    parser.add_argument("--only", choices=["daemon", "plugin"], help="build just that package")
    parser.add_argument(
        "--revision",
        metavar="N",
        type=int,
        default=1,
        help="raise it to make a new build of the same version an upgrade (default: 1)",
    )
    parser.add_argument("--output", metavar="DIR", type=Path, default=CHECKOUT / "dist")
    parser.add_argument(
        "--slurm-prefix",
        metavar="PREFIX",
        type=Path,
        help="the folder with Slurm's bin and include (default: that of the srun on PATH)",
    )
    args = parser.parse_args()
    if args.revision < 1:
        parser.error("--revision must be 1 or more")
    os.umask(0o022)
    try:
        _build(args.formats, args.only, args.revision, args.output, args.slurm_prefix)
    except (PackagingError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _build(
    formats: list[str], only: str | None, revision: int, output: Path, slurm_prefix: Path | None
) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - the system's default is older on RHEL and SLES
        raise PackagingError(f"this is {PYTHON}; run it with Python 3.11 or later")
    for name in formats:
        for tool, package in FORMATS[name].TOOLS.items():
            if not shutil.which(tool):
                raise PackagingError(f"{tool} was not found; install {package}")
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="slingshot-packages-") as scratch:
        packages = []
        if only != "daemon":
            packages.append(stage_plugin(Path(scratch), slurm_prefix))
        if only != "plugin":
            packages.append(stage_daemon(Path(scratch)))
        for name in formats:
            for package in packages:
                print(f"Packing {package.name} as {name}", file=sys.stderr)
                work = Path(tempfile.mkdtemp(dir=scratch))
                built = FORMATS[name].pack(package, revision, work)
                print(shutil.copyfile(built, output / built.name))


if __name__ == "__main__":
    sys.exit(main())
