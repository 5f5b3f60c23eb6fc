"""Host lists such as n[1-4,7], by Slurm's own code, so that its commands can read ours."""

import math
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from slingshot.errors import UsageError
from slingshot.slurm.run import run_slurm
from slingshot.text import printable

_PART = r"(?:[\w.-]|\[[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*\])+"
_LIST = re.compile(rf"(?!-){_PART}(?:,{_PART})*", re.ASCII)
_MAX_RANGE = 2**16  # Slurm's own limit
_MAX_NAMES = 2**20  # of one name with several brackets, which scontrol would spend minutes on


def expand(hostlist: str) -> list[str]:
    """Blanks and line ends separate names as commas do."""
    text = re.sub(r"[\s,]+", ",", hostlist).strip(",")
    if _LIST.fullmatch(text) and all(map(_is_sensible, re.findall(_PART, text))):
        return run_slurm("scontrol", "show", "hostnames", text).split()
    raise UsageError(
        f'"{printable(hostlist, 100)}" is not a host list', remedy="write it like nid[001-064,070]"
    )


def _is_sensible(name: str) -> bool:
    brackets = [
        [int(last or first) - int(first) + 1 for first, last in re.findall(r"(\d+)-?(\d*)", inside)]
        for inside in re.findall(r"\[(.*?)\]", name)
    ]
    sizes = (size for ranges in brackets for size in ranges)
    return (
        all(0 < size <= _MAX_RANGE for size in sizes)
        and math.prod(map(sum, brackets)) <= _MAX_NAMES
    )


def fold(names: Collection[str]) -> str:
    if len(names) < 2:
        return "".join(names)
    with host_file(names) as path:
        return run_slurm("scontrol", "show", "hostlistsorted", path).strip()


@contextmanager
def host_file(names: Collection[str]) -> Iterator[str]:
    """The path of a file of these names. Thousands of them would not fit in one argument."""
    with tempfile.NamedTemporaryFile("w", prefix="slingshot-nodes-") as file:
        file.writelines(f"{name}\n" for name in sorted(names))
        file.flush()
        yield file.name
