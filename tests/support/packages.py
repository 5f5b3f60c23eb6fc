"""Built packages, kept between runs and built again only when their sources change."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.installed import CHECKOUT, run, run_online

CACHE = Path(os.environ.get("TREE_CACHE", "/var/cache/slurm-slingshot"))
RELEASE = "ad3437d"  # 0.2.0

_SOURCES = """csrc docs packaging slurm-conf src
    CHANGELOG.md LICENSE MANIFEST.in README.md SECURITY.md *.toml setup.py"""
_KEPT_BUILDS = 12


def current_debs():
    return current_packages("deb")


def released_debs():
    return released_packages("deb")


def current_packages(*arguments):
    """A folder with what build.py makes of this checkout, uncommitted changes included."""
    listing = run("git", "ls-files", "-zco", "--exclude-standard", *_SOURCES.split(), cwd=CHECKOUT)
    digest = hashlib.sha256(repr(arguments).encode())
    for name in sorted(listing.split("\0")):
        if (CHECKOUT / name).is_file():
            digest.update(repr((name, (CHECKOUT / name).read_bytes())).encode())
    return _cached(digest.hexdigest()[:16], lambda output: build_packages(output, *arguments))


def released_packages(*arguments):
    """A folder with packages of the released commit, built by that commit's own script."""

    def build(output):
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
            subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
            build_packages(output, *arguments, source=Path(source))

    return _cached("-".join([RELEASE, *arguments]), build)


def build_packages(output, *arguments, source=CHECKOUT, **options):
    script = source / "packaging/build.py"
    run_online(sys.executable, script, *arguments, "--output", output, **options)
    return output


def _cached(key, build):
    builds = CACHE / "debs"
    builds.mkdir(parents=True, exist_ok=True)
    folder = builds / key
    with (CACHE / "debs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            # Only a finished build gets the real name.
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                build(Path(scratch, "dist"))
                Path(scratch, "dist").rename(folder)
        folder.touch()
        for old in sorted(builds.iterdir(), key=os.path.getmtime)[:-_KEPT_BUILDS]:
            shutil.rmtree(old)
    return folder
