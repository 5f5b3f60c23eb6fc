"""Finds the calls of slingshot-notify in EpilogSlurmctld. Internal."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slingshot.errors import ConfigError
from slingshot.slurm.conf import SlurmConf, read_slurm_conf
from slingshot.slurm.plugstack import NOTIFY, first_line
from slingshot.slurm.versions import slurm_conf_of


def notify_calls(slurm: SlurmConf) -> list[tuple[str, str]]:
    """Each call's program, and its arguments: those written, or those that it finds by itself.

    They are empty if, as far as this host shows, it finds none.
    """
    return [(program, words) for program in slurm.epilogs for _, words in calls_in(program)]


def calls_in(program: str) -> Iterator[tuple[Path, str]]:
    """Each slingshot-notify that a program is or runs, and its arguments."""
    content = b""
    with suppress(OSError):  # it need exist only on the controller
        content = Path(program).read_bytes()
    is_binary = content.startswith(b"\x7fELF")
    if is_binary or not content:
        if Path(program).name == NOTIFY or f"usage: {NOTIFY}".encode() in content:
            yield Path(program), _found_by(Path(program), "")
        return
    script = re.sub(r"(?m)#.*$", "", content.decode(errors="replace")).replace("\\\n", " ")
    for call in re.finditer(rf"([^\s\"'=;&|]*{NOTIFY})(.*)", script):
        notify, words = Path(call[1]), call[2]
        conf = ["", *re.findall(r"\bSLURM_CONF=[\"']?([^\s\"';]*)", script[: call.start()])][-1]
        if re.search(r"\w=|[$`]", words):
            yield notify, words
        elif re.search(r"[$`]", call[1] + conf):
            yield notify, call[1] + conf  # only the shell knows
        else:
            yield notify, _found_by(notify, conf)


def _found_by(notify: Path, conf: str) -> str:
    with suppress(ConfigError):
        default = slurm_conf_of(notify)
        if default and (line := first_line(read_slurm_conf(Path(conf or default)).plugstack)):
            return " ".join(line.words)
    return ""
