"""Compile the SPANK plugin and slingshot-notify for the installed Slurm.

Writes spank_slingshot.so and slingshot-notify to DIR, with
libslingshot_client.a and slingshot_client.h for other launchers. It is safe to
run while jobs do. Run it again whenever Slurm moves to another major.minor
release.

--switch adds the optional switch/slingshot_hwcoll, which most sites do not
need. Slurm loads it only if it was built for the very same version, so it must
be rebuilt for every update of Slurm. Read docs/install.md first.

Needs a C compiler and Slurm's headers, but no slingshot.conf.
Honours CC, AR, CPPFLAGS, CFLAGS and LDFLAGS. Each architecture needs a build of
its own, which its nodes must find at the path that plugstack.conf names.

examples:
  slingshot-admin build-plugin /opt/slingshot/lib
  CC=aarch64-linux-gnu-gcc slingshot-admin build-plugin arm/opt/slingshot/lib
"""

import argparse
from pathlib import Path

from slingshot.admin.install.build import build_plugin
from slingshot.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path, help="made if it does not exist")
    parser.add_argument(
        "--switch", action="store_true", help="also write switch_slingshot_hwcoll.so to DIR"
    )
    options.add_slurm_prefix(parser)


def run(args: argparse.Namespace) -> int:
    for path in build_plugin(args.directory, args.slurm_prefix, switch=args.switch):
        print(path)
    return 0
