"""Build the plugin for this Slurm, write the samples, and print the lines to add.

DIR/bin gets a slingshot-admin that works whatever a user's PYTHONHOME or
LD_LIBRARY_PATH. Other programs go to DIR/lib/slurm-slingshot, and samples to
DIR/share/slurm-slingshot, with this installation's paths and the values of
slingshot.conf filled in. Nothing outside DIR is touched, and nothing is
started. Run it again after an upgrade: it replaces the files that nobody has
changed, and keeps the others, with the new version beside them as NAME.new.

Needs a C compiler and Slurm's headers, as build-plugin does.

example:
  slingshot-admin install --prefix /opt/slingshot
"""

import argparse
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from slingshot.admin.install import authentication, build, launcher, samples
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
from slingshot.slurm.plugstack import PLUGIN
from slingshot.slurm.versions import built_for, release_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prefix", metavar="DIR", required=True, help="must have the same path on every node"
    )
    parser.add_argument(
        "--server",
        metavar="HOST:PORT[,...]",
        help="the daemons, as nodes reach them (default: listen in slingshot.conf, or this host)",
    )
    options.add_slurm_prefix(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON document")


def run(args: argparse.Namespace) -> int:
    prefix = Path(os.path.abspath(samples.plain(args.prefix, "--prefix")))
    config_file = config_path(args.config)
    config = load_config(config_file) if config_file.exists() else Config()
    daemons = (
        [samples.default_server(config)] if args.server is None else server_option(args.server)
    )
    servers = ",".join(map(str, daemons))
    choice = authentication.choose(config_file, config, args.slurm_prefix)
    texts = samples.render(prefix, config_file, config, servers, args.slurm_prefix, choice.auth)
    installation = Installation(prefix)
    with progress_bar("Compiling the plugin"):
        built = build.compile_plugin(args.slurm_prefix)
        command = launcher.launcher_for_this_python()

    files = {f"{LIB}/{name}": File(built[name], mode) for name, mode in build.MODES.items()}
    files[COMMAND] = File(command, 0o755)
    for shell, name in samples.COMPLETIONS.items():
        files[name] = File(completion_script(shell).encode(), 0o644)
    for name, text in texts.items():
        files[f"{SHARE}/{name}"] = File(text.encode(), 0o755 if name == EPILOG else 0o644)
    remedy = "fix that or name another --prefix, and run install again"
    with on_os_error(SlingshotError, f"cannot write under {prefix}", remedy):
        outcomes = installation.install(files)

    release = release_of(built[PLUGIN])
    line = texts[PLUGSTACK].splitlines()[-1]
    warnings = list(_warnings(prefix, config_file, config, outcomes))
    warnings += filter(None, [choice.warning])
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
        print(_next_steps(prefix, config_file, release, line))
        print_warnings(warnings)
    plugin = prefix / LIB / PLUGIN
    if built_for(plugin) != release:
        raise SlingshotError(
            f"Slurm {release} cannot load {plugin}", remedy=f"move {plugin}.new over it"
        )
    return 0


def _warnings(
    prefix: Path, config_file: Path, config: Config, outcomes: list[Outcome]
) -> Iterator[str]:
    paths = {outcome.path for outcome in outcomes}
    for path, action in outcomes:
        if action is Action.KEPT:
            ours = Path(f"{path}.new")
            state = f"compare it with {ours.name}" if ours in paths else "it is no longer needed"
            yield f"{path} is not as install wrote it, and was kept; {state}"
    if not config.hwcoll_num_nodes:
        cause = "sets no hwcoll_num_nodes" if config_file.exists() else "does not exist"
        yield (
            f"{config_file} {cause}, so the line says min_nodes=1; give it the value of "
            "hwcoll_num_nodes, so that small steps do not call the daemon"
        )
    library = (prefix / LIB).resolve()
    for folder in library, *library.parents:
        if not folder.stat().st_mode & stat.S_IXOTH:
            yield f"not every user may enter {folder}, so their srun cannot load the plugin"


def _next_steps(prefix: Path, config_file: Path, release: str | None, line: str) -> str:
    share = prefix / SHARE
    copy_config = f"  cp {share}/slingshot.conf {config_file}  # and edit it\n"
    return f"""
The plugin is built for Slurm {release}. On the daemon's host:
{"" if config_file.exists() else copy_config}\
  install -m 644 {share}/{UNIT} /etc/systemd/system/
  install -m 644 {share}/{SOCKET} /etc/systemd/system/
  install -m 644 {share}/{CRON} /etc/cron.d/slurm-slingshot
  systemctl daemon-reload && systemctl enable --now {SOCKET} slurm-slingshot
Add to plugstack.conf on every login and compute node:
  {line}
Put this on users' PATH, for `run` and `explain`:
  {prefix / COMMAND}
Optionally add to slurm.conf (the script can also run your present one):
  EpilogSlurmctld={share}/{EPILOG}
Then run `slingshot-admin doctor` and `slingshot-admin verify`."""
