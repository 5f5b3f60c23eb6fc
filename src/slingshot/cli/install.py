"""Build the plugin for this Slurm, write the samples, and print the lines to add.

DIR/bin gets a slingshot-admin that works whatever a user's PYTHONHOME or
LD_LIBRARY_PATH. Other programs go to DIR/lib/slurm-slingshot, and samples to
DIR/share/slurm-slingshot, with this installation's paths and the values of
slingshot.conf and slurm.conf filled in. The other arguments of a line that is
in plugstack.conf already are kept. Nothing outside DIR is touched, and nothing
is started. Run it again after an upgrade: it replaces the files that nobody has
changed, and keeps the others, with the new version beside them as NAME.new.

Needs a C compiler and Slurm's headers, as build-plugin does.

example:
  slingshot-admin install --prefix /opt/slingshot
"""

import argparse
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from slingshot.admin.epilog import notify_calls
from slingshot.admin.install import build, launcher, samples
from slingshot.admin.install.line import line_in_use, plugin_arguments
from slingshot.admin.install.manifest import Action, File, Installation, Outcome
from slingshot.admin.install.samples import (
    COMMAND,
    CRON,
    EPILOG,
    LIB,
    PLUGSTACK,
    SHARE,
    SOCKET,
    UNIT,
)
from slingshot.cli import options
from slingshot.cli.output import print_json, print_table, print_warnings
from slingshot.cli.progress import progress_bar
from slingshot.cli.shells import completion_script
from slingshot.config import Config, config_path, load_config
from slingshot.errors import SlingshotError, on_os_error
from slingshot.protocol.discovery import server_option
from slingshot.slurm.conf import CACHED_CONF, SlurmConf, default_slurm_conf, local_slurm_conf
from slingshot.slurm.plugstack import NOTIFY, PLUGIN, first_line
from slingshot.slurm.versions import built_for, wrong_architecture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prefix", metavar="DIR", required=True, help="must have the same path on every node"
    )
    parser.add_argument(
        "--server",
        metavar="HOST:PORT[,...]",
        help="the daemons, as nodes reach them (default: as before, else listen or this host)",
    )
    options.add_slurm_prefix(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON document")


def run(args: argparse.Namespace) -> int:
    prefix = Path(os.path.abspath(samples.plain(args.prefix, "--prefix")))
    config_file = config_path(args.config)
    config = load_config(config_file) if config_file.exists() else Config()
    slurm = local_slurm_conf(args.slurm_prefix)
    servers = () if args.server is None else server_option(args.server)
    sample = first_line(prefix / SHARE / PLUGSTACK)
    arguments, warnings = plugin_arguments(config_file, config, slurm, servers, sample)
    usual = default_slurm_conf(args.slurm_prefix), CACHED_CONF
    moved = slurm.file if slurm and slurm.file not in usual else None
    texts = samples.render(prefix, config_file, config, arguments, args.slurm_prefix, moved)
    installation, wrapper = Installation(prefix), prefix / SHARE / EPILOG
    present = wrapper.read_text() if wrapper in installation.removable() else ""
    # It knows a way to the daemon that a new one could not find.
    if present and not line_in_use(slurm) and ("server=" in present or not slurm):
        texts[EPILOG] = present
        if "server=" in present:
            warnings.append(
                f"{wrapper} keeps its own server=, as this host's plugstack.conf lacks the "
                "plugin's line; add that, and run install again"
            )
    with progress_bar("Compiling the plugin"):
        built = build.compile_plugin(args.slurm_prefix)
        command = launcher.launcher_for_this_python()
    if wrong := wrong_architecture(command):
        remedy = "unset CC; for nodes of another architecture, use build-plugin"
        raise SlingshotError(f"slingshot-admin would be {wrong}", remedy=remedy)

    files = {f"{LIB}/{name}": File(built[name], mode) for name, mode in build.MODES.items()}
    files[COMMAND] = File(command, 0o755)
    for shell, name in samples.COMPLETIONS.items():
        files[name] = File(completion_script(shell).encode(), 0o644)
    for name, text in texts.items():
        files[f"{SHARE}/{name}"] = File(text.encode(), 0o755 if name == EPILOG else 0o644)
    remedy = "fix that or name another --prefix, and run install again"
    with on_os_error(SlingshotError, f"cannot write under {prefix}", remedy):
        outcomes = installation.install(files)

    release = built_for(built[PLUGIN])
    line = texts[PLUGSTACK].splitlines()[-1]
    warnings += _warnings(prefix, outcomes)
    if args.json:
        print_json(
            {
                "slurm_release": release,
                "files": [{"path": str(path), "action": action} for path, action in outcomes],
                "plugstack_line": line,
                "warnings": warnings,
            }
        )
    else:
        print_table(["Result", "File"], [(action, path) for path, action in outcomes])
        epilog = _epilog(prefix, slurm, release, moved)
        print(_next_steps(prefix, config_file, release, line, epilog))
        print_warnings(warnings)
    plugin = prefix / LIB / PLUGIN
    if built_for(plugin) != release:
        raise SlingshotError(
            f"Slurm {release} cannot load {plugin}", remedy=f"move {plugin}.new over it"
        )
    return 0


def _warnings(prefix: Path, outcomes: list[Outcome]) -> Iterator[str]:
    paths = {outcome.path for outcome in outcomes}
    for path, action in outcomes:
        if action is Action.KEPT:
            ours = Path(f"{path}.new")
            state = f"compare it with {ours.name}" if ours in paths else "it is no longer needed"
            yield f"{path} is not as install wrote it, and was kept; {state}"
    for folder in _closed_to_others(prefix / LIB):
        yield f"not every user may enter {folder}, so their srun cannot load the plugin"
    # The interpreter, its standard library and our own modules may be in three places.
    needed = Path(sys.executable), Path(os.__file__).parent, Path(__file__).parent
    if closed := next((one for path in needed for one in _closed_to_others(path)), None):
        yield (
            f"{closed} is closed to some users, so they cannot run {prefix / COMMAND}; install "
            "again under umask 022, with a Python and a venv in folders that they may enter"
        )


def _closed_to_others(path: Path) -> list[Path]:
    """Which of a folder or program, and of the folders on the way to it, others may not use."""
    steps = {step.resolve() for way in (path, path.resolve()) for step in (way, *way.parents)}
    return sorted(step for step in steps if not step.stat().st_mode & stat.S_IXOTH)


def _epilog(prefix: Path, slurm: SlurmConf, release: str | None, moved: Path | None) -> str:
    """What to name in EpilogSlurmctld."""
    if notify_calls(slurm):
        return ""
    wrapper = prefix / SHARE / EPILOG
    if slurm.epilogs and (release or "") < "24.05":
        return (
            f"Optionally, once you have switched, copy {wrapper}, write your\n"
            "present EpilogSlurmctld in the copy's site_epilog=, and name the copy in its place.\n"
        )
    program = wrapper if moved else prefix / LIB / NOTIFY
    return f"Optionally, once you have switched, add to slurm.conf:\n  EpilogSlurmctld={program}\n"


def _next_steps(
    prefix: Path, config_file: Path, release: str | None, line: str, epilog: str
) -> str:
    share = prefix / SHARE
    copy_config = f"  cp {share}/slingshot.conf {config_file}  # and edit it\n"
    return f"""
The plugin is built for Slurm {release}. On the daemon's host:
{"" if config_file.exists() else copy_config}\
  install -m 644 {share}/{UNIT} /etc/systemd/system/
  install -m 644 {share}/{SOCKET} /etc/systemd/system/
  systemctl daemon-reload && systemctl enable --now {SOCKET} slurm-slingshot
Add to plugstack.conf on every compute node, login node and controller:
  {line}
Put this on users' PATH, for `run` and `explain`:
  {prefix / COMMAND}
Then run `slingshot-admin doctor` and `slingshot-admin verify`.
{epilog}Optionally, to sweep even while no daemon runs:
  install -m 644 {share}/{CRON} /etc/cron.d/slurm-slingshot"""
