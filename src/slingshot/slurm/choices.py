"""Finds --hwcoll in what a user wrote. Slurm does not keep the choice itself, so this is a hint."""

import re
import shlex
from contextlib import suppress

from slingshot.model import Mode

_OPTION = re.compile(rf"(?<!\S)--hwcoll[= ]['\"]?({'|'.join(Mode)})(?![^\s'\";])")
_MAX_CHARACTERS = 65536


def mode_in_command(command: str) -> str:
    """Empty if none. Slurm joins the words without quotes, so it may be part of another's value."""
    modes = _OPTION.findall(command[:_MAX_CHARACTERS])
    return modes[-1] if modes else ""


def modes_in_script(script: str) -> tuple[str, set[str]]:
    """The choice of the header, and those of the commands."""
    header, is_header, in_commands = "", True, set()
    for line in script[:_MAX_CHARACTERS].split("\n"):
        if is_header and line.startswith(("#SBATCH", "#SCRON")):
            with suppress(ValueError):
                words = shlex.split(line[1:], comments=True)
                header = mode_in_command(" ".join(w.replace(" ", "_") for w in words)) or header
        elif line.strip() and not line.lstrip().startswith("#"):
            is_header = False
            in_commands.update(_OPTION.findall(line))
    return header, in_commands
