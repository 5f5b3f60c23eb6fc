"""Run a simulated fabric manager until SIGTERM or SIGINT.

DIR gets certificates, secrets, a slingshot.conf that reaches the simulator,
and control.sock, through which curl can steer it. Certificates and secrets
already there are used again.

example:
  slingshot-admin sim /tmp/fm --auth OAUTH --fault status,probability=0.1
"""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from slingshot.config.reader import config_text
from slingshot.errors import SlingshotError, UsageError

if TYPE_CHECKING:
    from slingshot.sim.controls import Controls

_HEADER = "# Written by `slingshot-admin sim` at each start. Copy it before you change it.\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", type=Path, help="where the simulator keeps its files")
    add("--auth", type=str.upper, default="BASIC", help="OAUTH, BASIC (default) or NONE")
    add("--no-mtls", dest="mtls", action="store_false", help="ask for no client certificate")
    add("--host", default="127.0.0.1", help="IPv4 address or name to listen on (%(default)s)")
    add("--port", type=int, default=0, help="the workload manager's port (any free one)")
    add("--task-port", type=int, default=0, metavar="PORT", help="the tasks' port (any free one)")
    add("--pool", type=int, default=4086, metavar="N", help="multicast addresses (%(default)s)")
    add("--delay-ms", type=float, default=0, metavar="MS", help="time that every reply takes")
    add("--base-path", default="", metavar="PATH", help="such as /apis/fabric-manager")
    add("--seed", type=int, default=0, metavar="N", help="for faults with a probability")
    add(
        "--fault",
        action="append",
        default=[],
        metavar="SPEC",
        help="KIND[,KEY=VALUE]...; KIND is status, raw, hang, slow, drop, lost, no_token, "
        "oversized or redirect; may be repeated",
    )
    add(
        "--quirk",
        dest="quirks",
        action="append",
        default=[],
        metavar="NAME",
        help="another answer that a real fabric manager may give, such as paged-list; "
        "may be repeated",
    )
    add("--like", metavar="FILE", help="take the quirks that `verify --fabric --json` reported")


def run(args: argparse.Namespace) -> int:
    from slingshot.sim import faults, likeness, options, process  # needs the [sim] extra

    directory = args.directory.absolute()
    try:
        wanted_faults = [faults.parse_fault(spec) for spec in args.fault]
        args.quirks += [] if args.like is None else likeness.quirks_of(args.like)
        names = {field.name for field in fields(options.Options)}
        chosen = options.Options(**{name: getattr(args, name) for name in names if name in args})
    except options.SimulatorError as error:
        raise UsageError(str(error)) from None
    config = directory / "slingshot.conf"
    _check_replaceable(config)

    async def prepare(controls: "Controls") -> None:
        for kind, settings in wanted_faults:
            controls.add_fault(kind, **settings)
        await controls.start()
        _write_config(config, controls.settings())
        info = controls.info()
        print(f"workload manager  {info['url']}")
        print(f"tasks             {info['task_url']}")
        print(f"control socket    {directory / process.SOCKET_NAME}")
        print(f"configuration     {config}", flush=True)

    try:
        process.serve(directory, chosen, prepare)
    except options.SimulatorError as error:
        raise SlingshotError(str(error)) from None
    return 0


def _check_replaceable(config: Path) -> None:
    if any(character in str(config) for character in '"\r\n'):
        raise UsageError(
            "slingshot.conf cannot hold a path with quotes or line ends", remedy="rename DIR"
        )
    if config.exists() and not config.read_bytes().startswith(_HEADER.encode()):
        raise UsageError(
            f"{config} was not written by the simulator", remedy="name another directory"
        )


def _write_config(config: Path, settings: dict[str, str]) -> None:
    from slingshot.sim.files import replace_file

    settings = settings | {
        "hwcoll_addrs_per_job": "4",
        "hwcoll_num_nodes": "2",
        "lock_file": str(config.with_name("cleanup.lock")),
        "state_dir": str(config.with_name("state")),
    }
    replace_file(config, (_HEADER + config_text(settings)).encode(), 0o644)
