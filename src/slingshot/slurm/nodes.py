"""Counts the cluster's nodes by state, in the same words from either source."""

import re
from collections import Counter
from collections.abc import Iterable

from slingshot.errors import SlurmError
from slingshot.logs import printable
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.run import run_slurm
from slingshot.slurm.source import Slurm

_BUSY = frozenset({"allocated", "mixed", "completing"})
# Slurm gives a base state and flags. Of those that a node has, the first here names it.
_PRECEDENCE = (
    *("down", "fail", "not_responding", "maintenance", "powering_up", "powering_down"),
    *("powered_down", "completing", "allocated", "mixed", "reserved", "idle"),
)


def count_by_state(slurm: Slurm) -> dict[str, int]:
    """The commonest state comes first. Raises SlurmError."""
    nodes = _from_scontrol() if isinstance(slurm, SlurmCommands) else _from_restd(slurm)
    counts = Counter(map(state_name, nodes))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


def state_name(base_and_flags: Iterable[str]) -> str:
    words = [word.lower() for word in base_and_flags]
    if "drain" in words:
        return "draining" if _BUSY.intersection(words) else "drained"
    base = printable(words[0], 40) if words else "unknown"
    return next((word for word in _PRECEDENCE if word in words), base)


def _from_scontrol() -> list[list[str]]:
    # Unlike sinfo, this lists each node once, whether it is in several partitions or in none.
    listing = run_slurm("scontrol", "--oneliner", "--all", "--local", "show", "nodes")
    states = re.findall(r"(?m)^NodeName=.*? State=(\S+)", listing)
    return [re.findall(r"\w+", state) for state in states]


def _from_restd(slurm: Slurm) -> list[list[str]]:
    from slingshot.slurm.restd import SlurmRestd  # `requests` is slow to import

    assert isinstance(slurm, SlurmRestd)
    try:
        return [
            # Before v0.0.39, the flags are apart from the state.
            [*map(str, node["state"])]
            if isinstance(node["state"], list)
            else [*map(str, [node["state"], *node.get("state_flags", ())])]
            for node in slurm.get("nodes")["nodes"]
        ]
    except (KeyError, TypeError):
        raise SlurmError("slurmrestd sent a list of nodes that we cannot read") from None
