"""Builds the Debian or RPM packages, for the system and the Slurm release that it runs on.

  slurm-slingshot         slingshot-admin with its Python libraries, for the daemon's host
  slurm-slingshot-plugin  the plugin and slingshot-notify, for every other host; no Python

Building slurm-slingshot needs pip and a package index. Building the plugin's
package alone, and installing either, need neither. With a cross compiler in CC,
the plugin's package is for that compiler's architecture.

example:
  python3 packaging/build.py deb
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

# RHEL's and SLES's python3 is as old as 3.6, which can read this file but not the imports below.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(
        f"build.py: this is Python {sys.version.split()[0]}, but the packages need 3.11 or later; "
        "install that and name it, as in `make rpm SYSTEM_PYTHON=python3.11`"
    )

import deb
import rpm
from contents import CHECKOUT, PackagingError, stage_daemon, stage_plugin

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
