"""Checks the optional switch plugin, as Slurm on this host would find it."""

import os
from pathlib import Path

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.doctor.plugin import how_to_open
from slingshot.admin.findings import Finding, Outcome, Unavailable, failure, info, ok, warning
from slingshot.admin.remedies import BUILD_FOR_EACH
from slingshot.slurm.conf import SWITCH_TYPE
from slingshot.slurm.plugstack import SWITCH_PLUGIN
from slingshot.slurm.versions import (
    SWITCH_RELEASES,
    installed_slurm_version,
    release_in,
    switch_built_for,
    wrong_architecture,
)

_WRAPPED = "switch_hpe_slingshot.so"


def check_switch(facts: Facts) -> Outcome:
    selected = facts.slurm_settings()["switchtype"] == SWITCH_TYPE
    files = _in_plugin_dir(facts, SWITCH_PLUGIN)
    if not files:
        return _missing(facts) if selected else ok(f"the optional {SWITCH_TYPE} is not used")
    if not (installed := installed_slurm_version()):
        raise Unavailable(f"found {files[0]}, but no srun here tells its version")

    # srun and slurmd try every switch plugin in PluginDir, and use the first copy that loads.
    faults = [fault for path in files if (fault := _fault(path, installed))]
    if selected and len(faults) == len(files):
        return [
            failure(f"{problem}, so Slurm cannot start here", remedy) for problem, remedy in faults
        ]
    if faults:
        return [
            warning(f"{problem}, so srun may print errors", f"delete it, or {remedy}")
            for problem, remedy in faults
        ]
    if not selected:
        detail = f"SwitchType does not name {files[0]}, which srun will complain of after an update"
        return info(detail, f"set SwitchType={SWITCH_TYPE}, or delete it")
    return _in_use(facts, installed)


def _in_plugin_dir(facts: Facts, name: str) -> list[Path]:
    paths = facts.slurm_settings().in_plugin_dir(name)
    # An empty part of PluginDir would lead to our working folder, which is not Slurm's.
    return [path for path in paths if path.is_absolute() and os.path.exists(path)]


def _missing(facts: Facts) -> Finding:
    folders = facts.slurm_settings()["plugindir"]
    return failure(
        f"SwitchType is {SWITCH_TYPE}, but PluginDir={folders} has no {SWITCH_PLUGIN} on this host",
        "run `slingshot-admin build-plugin --switch DIR` with one of those folders",
    )


def _fault(path: Path, installed: str) -> tuple[str, str] | None:
    """What keeps Slurm from loading the file, and the remedy."""
    if chmod := how_to_open(path):
        return f"ordinary users cannot read {path}", chmod
    built = switch_built_for(path)
    if built and (wrong := wrong_architecture(path.read_bytes())):
        return f"{path} is {wrong}", f"{BUILD_FOR_EACH}, adding --switch"
    if built == installed:
        return None
    remedy = f"rebuild it with `slingshot-admin build-plugin --switch {path.parent}`, on every host"
    if release_in(installed) not in SWITCH_RELEASES:
        remedy = (
            f"stop using {SWITCH_TYPE}, which cannot be built for Slurm {release_in(installed)}"
        )
    if not built:
        return f"{path} is not a build of this plugin", remedy
    return f"{path} was built for Slurm {built}, not exactly {installed}", remedy


def _in_use(facts: Facts, installed: str) -> Finding:
    built = f"built for Slurm {installed}, which is installed"
    if _in_plugin_dir(facts, _WRAPPED):
        return ok(f"{built}; it wraps switch/hpe_slingshot")
    if facts.slurm_settings()["switchparameters"]:
        return warning(
            f"SwitchParameters is set, but this host has no {_WRAPPED} to wrap: jobs get no VNIs",
            f"install {_WRAPPED} in PluginDir on every host, or remove SwitchParameters",
        )
    return ok(f"{built}; there is no switch/hpe_slingshot to wrap")
