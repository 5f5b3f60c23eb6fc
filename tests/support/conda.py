"""Programs from conda-forge, kept for the next run."""

import fcntl
import hashlib
import os
import shutil
import subprocess

from tests.support.network import outside_network
from tests.support.packages import CACHE


def conda_prefix(*specs):
    """The folder of an environment with these packages, such as `python=3.11`. Needs root."""
    micromamba = shutil.which(os.environ.get("MICROMAMBA") or "micromamba")
    assert micromamba, "these tests need micromamba on PATH"
    name = hashlib.sha256(repr(specs).encode()).hexdigest()[:12]
    prefix = CACHE / "conda" / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    # An environment cannot be moved, so a mark tells a finished one from an interrupted one.
    finished = prefix / ".finished"
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            create = micromamba, "create", "--quiet", "--yes", "--override-channels"
            command = *create, "--channel=conda-forge", f"--prefix={prefix}", *specs
            subprocess.run(command, check=True, preexec_fn=outside_network, umask=0o022)
            finished.touch()
    return prefix
