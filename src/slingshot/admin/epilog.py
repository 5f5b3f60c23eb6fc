"""Finds the calls of slingshot-notify in EpilogSlurmctld. Internal."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from slingshot.errors import ConfigError
from slingshot.slurm.plugstack import NOTIFY, plugin_lines, plugstack_of
from slingshot.slurm.versions import slurm_conf_of


def epilog_programs(slurm_settings: Mapping[str, str]) -> list[str]:
    # From Slurm 24.05 there may be several, shown as EpilogSlurmctld[0] and so on.
    settings = slurm_settings.items()
    return [v for key, v in settings if key.startswith("epilogslurmctld") and v != "(null)"]


def notify_calls(slurm_settings: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each call's program, and its arguments: those written, or those that it finds by itself.

    They are empty if, as far as this host shows, it finds none.
    """
    programs = epilog_programs(slurm_settings)
    return [(program, words) for program in programs for _, words in calls_in(program)]


def calls_in(program: str) -> Iterator[tuple[Path, str]]:
    """Each slingshot-notify that a program is or runs, and its arguments."""
    content = _read(Path(program))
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
    if default := slurm_conf_of(_read(notify)):
        with suppress(ConfigError):
            for line in plugin_lines(plugstack_of(Path(conf or default))):
                return " ".join(line.words)
    return ""


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # it need exist only on the controller
