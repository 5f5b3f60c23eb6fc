"""Judges each node's plugin by what its task reported, and names the nodes by their fault."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from slingshot import __version__
from slingshot.admin.findings import Finding, Status
from slingshot.admin.remedies import BUILD_FOR_EACH, PACKAGED, how_to_get_plugin
from slingshot.admin.verify.task import Task
from slingshot.errors import ConfigError
from slingshot.protocol import discovery
from slingshot.slurm import hostlists
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.nodes import Node
from slingshot.slurm.plugstack import PLUGIN, PluginSettings, first_line, parse_arguments
from slingshot.slurm.versions import release_in, wrong_architecture
from slingshot.text import counted, printable

_CREDENTIALS = "auth", "munge_socket", "daemon_user"
_OTHER_KEYS = [key for key in PluginSettings._fields if key not in (*_CREDENTIALS, "problems")]


class Kind(StrEnum):
    MISSING = auto()
    STALE = auto()
    DIFFERENT = auto()
    UNREADABLE_CA = auto()
    NO_DAEMON = auto()
    NO_FM = auto()
    DOUBTFUL = auto()  # jobs work, as far as could be seen
    UNCHECKED = auto()


class Fault(NamedTuple):
    kind: Kind
    detail: str
    remedy: str
    still_works: bool = False
    needs_launch: bool = False  # only a grant to an srun on such a node shows if it works


class Reference(NamedTuple):
    """This host's plugin, which every node's should equal."""

    path: Path
    settings: PluginSettings


def find_reference(slurm: SlurmConf, fallback: PluginSettings) -> Reference:
    """Options such as --server are left out: they say nothing about the nodes."""
    line = first_line(slurm.plugstack)
    path = line.plugin(slurm) if line else PACKAGED / PLUGIN
    with suppress(ConfigError):
        return Reference(path, discovery.find(discovery.Overrides()))
    return Reference(path, fallback)


def plugin_faults(task: Task, reference: Reference, slurm_version: str) -> Iterator[Fault]:
    """`slurm_version` is that of the node's slurmd, or empty."""
    update = f"{how_to_get_plugin(reference.path)}, for those nodes"
    align = "give those nodes this host's line of plugstack.conf"
    if task.plugin:
        version, *arguments = task.plugin
        if version != __version__:
            detail = f"the plugin's version is {printable(version, 40)}, not {__version__}"
            yield Fault(Kind.STALE, detail, update, still_works=True)
        settings = parse_arguments(arguments)
        if settings.problems:  # an srun on that node, as in a batch script, gets no collectives
            yield Fault(
                Kind.DIFFERENT, f"plugstack.conf has a {settings.problems[0].problem}", align
            )
            return
        if changes := _differences(settings, reference.settings, _OTHER_KEYS):
            yield Fault(Kind.DIFFERENT, f"plugstack.conf has {changes}", align, still_works=True)
        if changes := _differences(settings, reference.settings, _CREDENTIALS):
            remedy = (
                f"{align}; if it is meant to differ, it passes once verify's job has one of them, "
                "and our plugin serves a step launched there"
            )
            yield Fault(Kind.DIFFERENT, f"plugstack.conf has {changes}", remedy, needs_launch=True)
    elif task.file_marks is None:
        yield Fault(Kind.MISSING, f"{reference.path} does not exist", update)
    elif not (built := task.file_marks.get("slingshot-built-for-slurm")):
        yield Fault(Kind.MISSING, f"{reference.path} is unreadable, or not this plugin", update)
    elif wrong := wrong_architecture(
        bytes.fromhex(task.file_marks["header"]), printable(task.file_marks["host"], 40)
    ):
        yield Fault(Kind.MISSING, f"{reference.path} is {wrong}", BUILD_FOR_EACH)
    elif slurm_version and built != (running := release_in(slurm_version)):
        yield Fault(Kind.STALE, f"the plugin is built for Slurm {built}, not {running}", update)
    else:
        detail = f"{reference.path} is there, but Slurm does not load it"
        yield Fault(Kind.MISSING, detail, f"{align}; if they have it, read their slurmd's log")


def nodes_by_fault(
    tasks: Iterable[Task], reference: Reference, nodes: Mapping[str, Node]
) -> dict[Fault, list[str]]:
    alike = defaultdict[tuple[str, str], list[Task]](list)
    for task in tasks:
        slurm_version = nodes[task.node].version if task.node in nodes else ""
        alike[repr((task.plugin, task.file_marks)), slurm_version].append(task)
    found = defaultdict[Fault, list[str]](list)
    for (_, slurm_version), group in alike.items():
        for fault in plugin_faults(group[0], reference, slurm_version):
            found[fault] += [task.node for task in group]
    return dict(sorted(found.items()))


def after_launches(
    faults: Mapping[Fault, list[str]], served: Collection[str]
) -> dict[Fault, list[str]]:
    """`served` are the nodes whose srun got a grant. Each speaks for those with its fault."""
    remedy = "none if that is meant: a step launched from such a node got its grant"
    return {
        Fault(Kind.DOUBTFUL, fault.detail, remedy, still_works=True)
        if fault.needs_launch and any(name in served for name in names)
        else fault: names
        for fault, names in faults.items()
    }


def launchers(tasks: Iterable[Task]) -> list[str]:
    """One node for each version and line of the plugin."""
    last_first = sorted(tasks, key=lambda task: task.node, reverse=True)
    return sorted({tuple(task.plugin): task.node for task in last_first}.values())


def on_nodes(status: Status, detail: str, remedy: str, names: list[str]) -> Finding:
    hostlist = hostlists.fold(names)
    detail = f"{detail} on {counted(len(names), 'node')}: {hostlist}"
    return Finding(status, detail, remedy, {"nodes": hostlist, "count": len(names)})


def _differences(theirs: PluginSettings, ours: PluginSettings, keys: Collection[str]) -> str:
    return ", ".join(
        f"{key}={_shown(value)} (here {_shown(wanted)})"
        for key, value, wanted in zip(PluginSettings._fields, theirs, ours, strict=True)
        if key in keys and value != wanted
    )


def _shown(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value or "unset")
