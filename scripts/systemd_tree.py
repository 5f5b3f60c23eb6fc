"""Makes the Debian tree that tests/systemd boots, unless it is there, and prints its path.

It is of this machine's release, with systemd, Slurm and MUNGE, and nothing of ours.
"""

import argparse
import fcntl
import os
import platform
import subprocess
import sys
from pathlib import Path

from trees import Tree

PACKAGES = """systemd systemd-sysv dbus cron procps iproute2 curl ca-certificates python3
    python3-apt libcurl4 libsodium23 lua5.1 munge slurmctld slurmd slurm-client"""
# What docs/install.md asks for. Other tests prove that the packages need none of it.
BUILD_PACKAGES = """make gcc dpkg-dev python3-dev python3-pip python3-venv libcurl4-openssl-dev
    libslurm-dev"""
# These would set up the kernel or a console, which the tree does not own.
MASKED = """systemd-sysctl.service systemd-binfmt.service systemd-modules-load.service
    systemd-pstore.service systemd-random-seed.service systemd-journald-audit.socket
    proc-sys-fs-binfmt_misc.automount sys-kernel-config.mount sys-kernel-debug.mount
    sys-kernel-tracing.mount sys-fs-fuse-connections.mount dev-hugepages.mount getty.target
    console-getty.service timers.target e2scrub_reap.service"""


def provide(cache: Path, can_build: bool) -> Path:
    packages = f"{PACKAGES} {BUILD_PACKAGES}" if can_build else PACKAGES
    folder = cache / ("systemd-build" if can_build else "systemd")
    tree = Tree(folder, platform.freedesktop_os_release()["VERSION_CODENAME"])
    tree.root.parent.mkdir(parents=True, exist_ok=True)
    stamp, recipe = tree.root.with_suffix(".built"), f"{packages}\n{MASKED}\n"

    def run(*argv: str) -> None:
        env = tree.env | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(tree.command(tree.root, *argv), env=env, stdout=sys.stderr, check=True)

    with tree.root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.root.exists():
            tree.bootstrap()
        elif stamp.exists() and stamp.read_text() == recipe:
            return tree.root
        tree.share_network_files()
        # While this file exists, no package starts its service.
        policy = tree.root / "usr/sbin/policy-rc.d"
        policy.write_text("#!/bin/sh\nexit 101\n")
        policy.chmod(0o755)
        run("apt-get", "-q", "update")
        options = "-qy", "--no-install-recommends", "-oDPkg::Options::=--force-unsafe-io"
        run("apt-get", *options, "install", *packages.split())
        policy.unlink()
        for unit in MASKED.split():
            link = tree.root / "etc/systemd/system" / unit
            link.unlink(missing_ok=True)
            link.symlink_to("/dev/null")
        stamp.write_text(recipe)
    return tree.root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default="/var/cache/slurm-slingshot")
    parser.add_argument("--can-build", action="store_true", help="another tree, with compilers")
    args = parser.parse_args()
    os.umask(0o022)
    print(provide(args.cache.resolve(), args.can_build))
