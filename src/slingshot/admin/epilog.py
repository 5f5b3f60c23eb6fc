"""Finds the calls of slingshot-notify in EpilogSlurmctld, for `doctor` and `verify`. Internal."""

import re
from collections.abc import Mapping
from pathlib import Path

from slingshot.slurm.plugstack import NOTIFY


def notify_calls(slurm_settings: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each call's script, and what follows slingshot-notify on its line."""
    # From Slurm 24.05 there may be several, shown as EpilogSlurmctld[0] and so on.
    settings = slurm_settings.items()
    programs = [v for key, v in settings if key.startswith("epilogslurmctld") and v != "(null)"]
    return [(program, words) for program in programs for words in _arguments(program)]


def _arguments(program: str) -> list[str]:
    try:
        text = Path(program).read_text(errors="replace")
    except OSError:
        return []  # it need exist only on the controller
    return re.findall(rf"(?m)^[^#\n]*{NOTIFY}([^#\n]*)", text.replace("\\\n", " "))
