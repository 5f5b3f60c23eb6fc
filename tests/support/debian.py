"""Debian's packages, unpacked for tests that must not install them, and kept for the next run."""

import fcntl
import tempfile
from pathlib import Path

from tests.support.installed import run, run_online
from tests.support.packages import CACHE


def unpacked(*packages, architecture=None):
    """A folder with the files of these packages, and of what they need that this machine lacks."""
    root = CACHE / "unpacked" / "_".join([architecture or "native", *packages])
    root.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{root}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            # Only a finished folder gets the real name.
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                for deb in _download(Path(scratch), packages, architecture):
                    run("dpkg-deb", "--extract", deb, Path(scratch, "root"))
                Path(scratch, "root").rename(root)
    return root


def _download(folder, packages, architecture):
    """apt uses the machine's sources, but keeps its state in `folder` and runs no hooks."""
    folder.chmod(0o755)  # apt downloads as a user of its own
    for name in "lists", "archives":
        (folder / name / "partial").mkdir(parents=True)
    settings = [f'Dir::State "{folder}";', f'Dir::Cache "{folder}";', 'Debug::NoLocking "true";']
    settings += ["#clear APT::Update;", "#clear APT::Architectures;"]
    if architecture:
        (folder / "status").touch()
        settings += [f'APT::Architecture "{architecture}";', 'Dir::State::status "status";']
    (folder / "apt.conf").write_text("\n".join(settings) + "\n")
    apt = "apt-get", "--quiet", "--yes", f"--config-file={folder}/apt.conf"
    run_online(*apt, "update")
    run_online(
        *apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages
    )
    return sorted(folder.glob("archives/*.deb"))
