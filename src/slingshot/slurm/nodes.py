"""Lists the cluster's nodes, and counts them by state in the same words from either source."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from slingshot.errors import SlurmError
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.node_counts import NODE_COUNT, node_count
from slingshot.slurm.run import run_slurm
from slingshot.slurm.source import Slurm
from slingshot.text import printable

_BUSY = frozenset({"allocated", "mixed", "completing"})
# Slurm gives a base state and flags. Of those that a node has, the first here names it.
_PRECEDENCE = (
    *("down", "fail", "not_responding", "maintenance", "powering_up", "powering_down"),
    *("powered_down", "completing", "allocated", "mixed", "reserved", "idle"),
)


class Node(NamedTuple):
    name: str
    states: tuple[str, ...]  # the base state and the flags, in upper case
    partitions: frozenset[str]
    version: str  # slurmd's, or empty


def count_by_state(slurm: Slurm) -> dict[str, int]:
    """The commonest state comes first. Raises SlurmError."""
    by_commands = isinstance(slurm, SlurmCommands)
    nodes = (
        [[*node.states] for node in list_nodes().values()] if by_commands else _from_restd(slurm)
    )
    counts = Counter(map(state_name, nodes))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


def state_name(base_and_flags: Iterable[str]) -> str:
    words = [word.lower() for word in base_and_flags]
    if "drain" in words:
        return "draining" if _BUSY.intersection(words) else "drained"
    base = printable(words[0], 40) if words else "unknown"
    return next((word for word in _PRECEDENCE if word in words), base)


def list_nodes() -> dict[str, Node]:
    # Unlike sinfo, this lists each node once, whether it is in several partitions or in none.
    listing = run_slurm("scontrol", "--oneliner", "--all", "--local", "show", "nodes")
    # It also turns the line breaks in a node's reason into blanks, and prints the state first.
    nodes = {}
    for name, rest in re.findall(r"(?m)^NodeName=(\S+)(.*)", listing):
        fields = dict(re.findall(r" (State|Partitions|Version)=(\S+)", rest)[::-1])
        states = tuple(re.findall(r"\w+", fields.get("State", "UNKNOWN")))
        partitions = frozenset(re.findall(r"[^,]+", fields.get("Partitions", "")))
        version = fields.get("Version", "")
        nodes[name] = Node(name, states, partitions, version if version[:1].isdigit() else "")
    return nodes


def open_partitions() -> dict[str, int | None]:
    """Those that are up, the default one first, each with the most nodes that a job may have."""
    listing = run_slurm("sinfo", "--noheader", "--all", "--local", "--format=%P %a %s")
    rows = re.findall(rf"(?m)^(\S+?)(\*?) up (?:\S+-)?(?:({NODE_COUNT})|\S+)$", listing)
    rows.sort(key=lambda row: not row[1])
    return {name: node_count(most) if most else None for name, _, most in rows}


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
