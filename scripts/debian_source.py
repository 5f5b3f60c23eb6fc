"""Unpacks one of Debian's source packages, with Debian's patches applied, into a new folder.

apt gets a source list and indexes of its own, so the machine's stay as they are.

example:
  .venv/bin/python scripts/debian_source.py trixie libfabric build/libfabric
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from trees import mirror

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite")
    parser.add_argument("package")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    try:
        _unpack(args.suite, args.package, args.folder.resolve())
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"cannot get the source of {args.package}: {error}", file=sys.stderr)
        return 1
    return 0


def _unpack(suite: str, package: str, folder: Path) -> None:
    (url,) = mirror() or ["http://deb.debian.org/debian"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Only a finished folder gets the real name.
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        sources = scratch / "sources.list"
        sources.write_text(f"deb-src [signed-by={KEYRING}] {url} {suite} main\n")
        (scratch / "lists/partial").mkdir(parents=True)
        apt = [
            "apt-get",
            f"-oDir::Etc::SourceList={sources}",
            "-oDir::Etc::SourceParts=-",
            f"-oDir::State::Lists={scratch}/lists",
            f"-oDir::Cache={scratch}",
        ]
        subprocess.run([*apt, "--error-on=any", "update"], check=True)
        subprocess.run([*apt, "source", package], cwd=scratch, check=True)
        (debian,) = scratch.glob("*/debian")
        debian.parent.rename(folder)


if __name__ == "__main__":
    sys.exit(main())
