"""The files of slurm-conf/, adapted to a test's paths."""

import sys
from pathlib import Path

from tests.support.site import write_script

SAMPLES = Path(__file__).parents[2] / "slurm-conf"


def write_admin(folder):
    """The script that pip would install."""
    text = f"#!{sys.executable}\nfrom slingshot.cli.main import main\nraise SystemExit(main())\n"
    return write_script(folder / "slingshot-admin", text)


def adapted(name, changes):
    text = (SAMPLES / name).read_text()
    for shipped, ours in changes.items():
        assert shipped in text
        text = text.replace(shipped, str(ours))
    return text
