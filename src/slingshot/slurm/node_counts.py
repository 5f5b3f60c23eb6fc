"""Reads a number of nodes, as any of Slurm's commands prints it."""

import re
from functools import lru_cache

from slingshot.text import printable

# scontrol, sinfo and sacct print multiples of 512 as 1K, 1.50K and so on. Any other fraction was
# rounded, by sacct's --units. A spreadsheet may add ".0" to a plain number.
NODE_COUNT = r"[0-9]{1,10}(?:\.00?)?|[1-9][0-9]{0,3}(?:\.50?)?[KM]"
_UNITS = {"K": 2**10, "M": 2**20}


@lru_cache(maxsize=16384)
def node_count(text: str) -> int:
    """Raises ValueError."""
    if not re.fullmatch(NODE_COUNT, text := text.strip()):
        raise ValueError(f'"{printable(text, 40)}" is not an exact number of nodes')
    return int(float(text.rstrip("KM")) * _UNITS.get(text[-1], 1))
