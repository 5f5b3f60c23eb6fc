"""Checks the SPANK plugin, as srun on this host would find it."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from slingshot import __version__
from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, Outcome, Unavailable, failure, from_error, ok, warning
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


def check_listed(facts: Facts) -> Finding:
    try:
        path, lines = facts.plugstack()
    except ConfigError as error:
        return from_error(error, "fix that file")
    if not lines:
        return failure(f"{path} does not list {PLUGIN}", how_to_list_plugin())
    if chmod := how_to_open(path) or how_to_open(lines[0].file):
        return failure(f"ordinary users cannot read all of {path}", chmod)
    if len(lines) > 1:
        places = " and ".join(line.place for line in lines)
        return failure(f"it is loaded at {places}", "keep only one of the lines")
    return ok(lines[0].place)


def check_optional(facts: Facts) -> Finding:
    line = facts.plugin_line()
    if line.optional:
        return ok("jobs run even if the plugin does not load")
    return warning(
        "the plugin is required: if it does not load, as after a Slurm upgrade, no job runs",
        f"begin {line.place} with `optional`",
    )


def check_file(facts: Facts) -> Finding:
    path = plugin_file(facts)
    if chmod := how_to_open(path):
        return failure(f"ordinary users' srun cannot read {path}", chmod)
    if not os.path.isfile(path):
        remedy = f"{how_to_get_plugin(path)}, or correct the path at {facts.plugin_line().place}"
        return failure(f"{path} does not exist on this host", remedy)
    return ok(f"every user can read {path}")


def check_release(facts: Facts) -> Finding:
    path = plugin_file(facts)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise Unavailable("needs the plugin's file")
    built, installed = built_for(path), installed_slurm_release()
    remedy = f"{how_to_get_plugin(path)}, for every node"
    if not built:
        return failure(f"{path} is not a build of this plugin", remedy)
    if wrong := wrong_architecture(path.read_bytes()):
        return failure(f"{path} is {wrong}", BUILD_FOR_EACH)
    if not installed:
        raise Unavailable(f"built for Slurm {built}, but no srun here tells its release")
    if built != installed:
        effect = "jobs run without collectives" if facts.plugin_line().optional else "no job runs"
        detail = f"built for Slurm {built}, so Slurm {installed} will not load it and {effect}"
        return failure(detail, remedy)
    if (version := version_of(path)) != __version__:
        detail = f"its version is {version or 'unknown'}, and this is {__version__}"
        return warning(detail, remedy)
    return ok(f"version {version}, built for Slurm {built}, which is installed")


def check_arguments(facts: Facts) -> Iterator[Finding]:
    line = facts.plugin_line()
    settings = line.settings
    for error in settings.problems:
        yield failure(f"{line.place}: {error.problem}", str(error.remedy))
    if settings.default is Mode.OFF and not facts.is_trial():
        yield warning(
            "default=off: only jobs that ask with --hwcoll get collectives",
            f"remove it from {line.place}, unless users are meant to opt in",
        )
    elif not settings.problems:
        yield ok(" ".join(line.words))


def check_agreement(facts: Facts) -> Outcome:
    config, settings, line = facts.config, facts.plugin_settings(), facts.plugin_line()
    ours, theirs = config.hwcoll_num_nodes, settings.min_nodes
    findings = []
    if ours and theirs != ours:
        effect = "get no collectives" if theirs > ours else "ask the daemon for nothing"
        detail = f"min_nodes={theirs} but hwcoll_num_nodes={ours}: steps in between {effect}"
        findings.append(warning(detail, f"set min_nodes={ours} at {line.place}"))
    if config.listen.port not in {server.port for server in settings.server}:
        servers = ",".join(map(str, settings.server))
        detail = f"server={servers} does not name the port of listen={config.listen}"
        remedy = f"correct listen or {line.place}, unless the port is forwarded"
        findings.append(warning(detail, remedy))
    return findings or "threshold and port are as in slingshot.conf"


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
