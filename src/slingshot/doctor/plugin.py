"""Checks the SPANK plugin, as srun on this host would find it."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from slingshot.doctor import arguments
from slingshot.doctor.facts import Facts, Unavailable
from slingshot.doctor.findings import Finding, failure, from_error, ok, warning
from slingshot.errors import ConfigError
from slingshot.install.build import built_for, installed_slurm_release
from slingshot.slurm.plugstack import PLUGIN_FILE, PluginLine

_INSTALL = "`slingshot-admin install --prefix DIR`"


def check_listed(facts: Facts) -> Iterator[Finding]:
    try:
        path, lines = facts.plugstack()
    except ConfigError as error:
        yield from_error("plugin.listed", error, "mend that file")
        return
    if not lines:
        remedy = f"add the line that {_INSTALL} prints"
        yield failure("plugin.listed", f"{path} does not list {PLUGIN_FILE}", remedy)
    elif chmod := _how_to_open(path) or _how_to_open(Path(lines[0].place.rpartition(":")[0])):
        yield failure("plugin.listed", f"ordinary users cannot read all of {path}", chmod)
    elif len(lines) > 1:
        places = " and ".join(line.place for line in lines)
        yield warning("plugin.listed", f"it is loaded at {places}", "keep only one of the lines")
    else:
        yield ok("plugin.listed", lines[0].place)


def check_optional(facts: Facts) -> Iterator[Finding]:
    line = facts.plugin_line()
    if line.optional:
        yield ok("plugin.optional", "jobs run even if the plugin does not load")
    else:
        yield warning(
            "plugin.optional",
            "the plugin is required: if it does not load, as after a Slurm upgrade, no job runs",
            f"begin {line.place} with `optional`",
        )


def check_file(facts: Facts) -> Iterator[Finding]:
    path = _plugin_file(facts)
    if chmod := _how_to_open(path):
        yield failure("plugin.file", f"ordinary users' srun cannot read {path}", chmod)
    elif not os.path.isfile(path):
        remedy = f"run {_INSTALL}, or correct the path at {facts.plugin_line().place}"
        yield failure("plugin.file", f"{path} does not exist on this host", remedy)
    else:
        yield ok("plugin.file", f"every user can read {path}")


def check_release(facts: Facts) -> Iterator[Finding]:
    path = _plugin_file(facts)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise Unavailable("needs the plugin's file")
    built, installed = built_for(path), installed_slurm_release()
    remedy = f"rebuild it with `slingshot-admin build-plugin {path.parent}`, for every node"
    if not built:
        yield failure("plugin.release", f"{path} is not a build of this plugin", remedy)
    elif not installed:
        raise Unavailable(f"built for Slurm {built}, but no srun here tells its release")
    elif built != installed:
        effect = "jobs run without collectives" if facts.plugin_line().optional else "no job runs"
        detail = f"built for Slurm {built}, so Slurm {installed} will not load it and {effect}"
        yield failure("plugin.release", detail, remedy)
    else:
        yield ok("plugin.release", f"built for Slurm {built}, which is installed")


def check_arguments(facts: Facts) -> Iterator[Finding]:
    line = facts.plugin_line()
    problems = arguments.problems(line.words)
    for problem, remedy in problems:
        yield failure("plugin.arguments", f"{line.place}: {problem}", remedy)
    if line.arguments.get("default") == "off":
        yield warning(
            "plugin.arguments",
            "default=off: only jobs that ask with --hwcoll get collectives",
            f"remove it from {line.place}, unless users are meant to opt in",
        )
    elif not problems:
        yield ok("plugin.arguments", " ".join(line.words))


def sound_line(facts: Facts) -> PluginLine:
    line = facts.plugin_line()
    if arguments.problems(line.words):
        raise Unavailable("needs valid arguments for the plugin")
    return line


def check_agreement(facts: Facts) -> Iterator[Finding]:
    config, line = facts.config, sound_line(facts)
    ours, theirs = config.hwcoll_num_nodes, int(line.arguments.get("min_nodes", 1))
    findings = []
    if ours and theirs != ours:
        effect = "get no collectives" if theirs > ours else "ask the daemon for nothing"
        detail = f"min_nodes={theirs} but hwcoll_num_nodes={ours}: steps in between {effect}"
        findings.append(warning("plugin.agrees", detail, f"set min_nodes={ours} at {line.place}"))
    servers = line.arguments["server"]
    if config.listen.port not in {int(one.rpartition(":")[2]) for one in servers.split(",")}:
        detail = f"server={servers} does not name the port of listen={config.listen}"
        remedy = f"correct listen or {line.place}, unless the port is forwarded"
        findings.append(warning("plugin.agrees", detail, remedy))
    yield from findings or [ok("plugin.agrees", "threshold and port are as in slingshot.conf")]


def _plugin_file(facts: Facts) -> Path:
    path = facts.plugin_line().path
    if path.is_absolute():
        return path
    folders = facts.slurm_settings().get("plugindir", "").split(":")
    candidates = [Path(folder, path) for folder in folders]
    return next(filter(os.path.exists, candidates), candidates[0])


def _how_to_open(path: Path) -> str | None:
    """The command that would let every user read `path`, if one is needed."""
    real = Path(os.path.realpath(path))
    folders = [*reversed(path.absolute().parents), *reversed(real.parents)]
    needs = [*((folder, stat.S_IXOTH, "x") for folder in folders), (real, stat.S_IROTH, "r")]
    for part, bit, letter in needs:
        if os.path.exists(part) and not part.stat().st_mode & bit:
            return f"chmod o+{letter} {part}"
    return None
