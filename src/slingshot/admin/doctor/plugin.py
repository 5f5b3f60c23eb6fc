"""Checks the SPANK plugin, as srun on this host would find it."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from slingshot import __version__
from slingshot.admin.doctor.facts import Facts, Unavailable
from slingshot.admin.findings import Finding, failure, from_error, ok, warning
from slingshot.admin.remedies import BUILD_FOR_EACH, how_to_get_plugin, how_to_list_plugin
from slingshot.errors import ConfigError
from slingshot.model import Mode
from slingshot.slurm.plugstack import PLUGIN
from slingshot.slurm.versions import (
    built_for,
    installed_slurm_release,
    version_of,
    wrong_architecture,
)


def check_listed(facts: Facts) -> Iterator[Finding]:
    try:
        path, lines = facts.plugstack()
    except ConfigError as error:
        yield from_error("plugin.listed", error, "fix that file")
        return
    if not lines:
        yield failure("plugin.listed", f"{path} does not list {PLUGIN}", how_to_list_plugin())
    elif chmod := how_to_open(path) or how_to_open(lines[0].file):
        yield failure("plugin.listed", f"ordinary users cannot read all of {path}", chmod)
    elif len(lines) > 1:
        places = " and ".join(line.place for line in lines)
        yield failure("plugin.listed", f"it is loaded at {places}", "keep only one of the lines")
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
    path = plugin_file(facts)
    if chmod := how_to_open(path):
        yield failure("plugin.file", f"ordinary users' srun cannot read {path}", chmod)
    elif not os.path.isfile(path):
        remedy = f"{how_to_get_plugin(path)}, or correct the path at {facts.plugin_line().place}"
        yield failure("plugin.file", f"{path} does not exist on this host", remedy)
    else:
        yield ok("plugin.file", f"every user can read {path}")


def check_release(facts: Facts) -> Iterator[Finding]:
    path = plugin_file(facts)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise Unavailable("needs the plugin's file")
    built, installed = built_for(path), installed_slurm_release()
    remedy = f"{how_to_get_plugin(path)}, for every node"
    if not built:
        yield failure("plugin.release", f"{path} is not a build of this plugin", remedy)
    elif wrong := wrong_architecture(path.read_bytes()):
        yield failure("plugin.release", f"{path} is {wrong}", BUILD_FOR_EACH)
    elif not installed:
        raise Unavailable(f"built for Slurm {built}, but no srun here tells its release")
    elif built != installed:
        effect = "jobs run without collectives" if facts.plugin_line().optional else "no job runs"
        detail = f"built for Slurm {built}, so Slurm {installed} will not load it and {effect}"
        yield failure("plugin.release", detail, remedy)
    elif (version := version_of(path)) != __version__:
        detail = f"its version is {version or 'unknown'}, and this is {__version__}"
        yield warning("plugin.release", detail, remedy)
    else:
        yield ok(
            "plugin.release", f"version {version}, built for Slurm {built}, which is installed"
        )


def check_arguments(facts: Facts) -> Iterator[Finding]:
    line = facts.plugin_line()
    settings = line.settings
    for error in settings.problems:
        yield failure("plugin.arguments", f"{line.place}: {error.problem}", str(error.remedy))
    if settings.default is Mode.OFF and not facts.is_trial():
        yield warning(
            "plugin.arguments",
            "default=off: only jobs that ask with --hwcoll get collectives",
            f"remove it from {line.place}, unless users are meant to opt in",
        )
    elif not settings.problems:
        yield ok("plugin.arguments", " ".join(line.words))


def check_agreement(facts: Facts) -> Iterator[Finding]:
    config, settings, line = facts.config, facts.plugin_settings(), facts.plugin_line()
    ours, theirs = config.hwcoll_num_nodes, settings.min_nodes
    findings = []
    if ours and theirs != ours:
        effect = "get no collectives" if theirs > ours else "ask the daemon for nothing"
        detail = f"min_nodes={theirs} but hwcoll_num_nodes={ours}: steps in between {effect}"
        findings.append(warning("plugin.agrees", detail, f"set min_nodes={ours} at {line.place}"))
    if config.listen.port not in {server.port for server in settings.server}:
        servers = ",".join(map(str, settings.server))
        detail = f"server={servers} does not name the port of listen={config.listen}"
        remedy = f"correct listen or {line.place}, unless the port is forwarded"
        findings.append(warning("plugin.agrees", detail, remedy))
    yield from findings or [ok("plugin.agrees", "threshold and port are as in slingshot.conf")]


def plugin_file(facts: Facts) -> Path:
    line = facts.plugin_line()
    return line.path if line.path.is_absolute() else line.plugin(facts.slurm_settings())


def how_to_open(path: Path) -> str | None:
    """The command that would let every user read `path`, if one is needed."""
    real = Path(os.path.realpath(path))
    folders = [*reversed(path.absolute().parents), *reversed(real.parents)]
    needs = [*((folder, stat.S_IXOTH, "x") for folder in folders), (real, stat.S_IROTH, "r")]
    for part, bit, letter in needs:
        if os.path.exists(part) and not part.stat().st_mode & bit:
            return f"chmod o+{letter} {part}"
    return None
