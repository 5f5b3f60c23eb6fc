"""Compile the SPANK plugin and slingshot-notify for the installed Slurm.

Writes spank_slingshot.so and slingshot-notify to DIR, with
libslingshot_client.a and slingshot_client.h for switch plugins. It is safe to
run while jobs do. Run it again whenever Slurm moves to another major.minor
release.

Needs a C compiler and the headers of Slurm and MUNGE, but no slingshot.conf.
Honours CC, AR, CPPFLAGS, CFLAGS and LDFLAGS.

example:
  slingshot-admin build-plugin /opt/slingshot/lib
"""

import argparse
from pathlib import Path

from slingshot.install.build import build_plugin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path, help="made if it does not exist")
    parser.add_argument(
        "--slurm-prefix",
        metavar="PREFIX",
        type=Path,
        help="the folder with Slurm's bin and include (default: that of the srun on PATH)",
    )


def run(args: argparse.Namespace) -> int:
    for path in build_plugin(args.directory, args.slurm_prefix):
        print(path)
    return 0
