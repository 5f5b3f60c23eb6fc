"""Run a command with the job's collectives, for launchers other than srun.

Use it inside an allocation. It sets the FI_CXI_* variables, passes signals on,
and frees the command's multicast addresses when the command ends. A job below
the site's node threshold runs without them, silently.

It exits with the command's status: 128+N if signal N ended it, 127 if it was
not found, 126 if it could not be run. With --hwcoll=require and no collectives
the command is not run, and the status is 75 if trying later may help,
otherwise 1.

example:
  slingshot-admin run --hwcoll=require --wait 300 -- mpiexec -n 256 ./solver
"""

import argparse
import math
import os
import re
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from slingshot import launch, policy
from slingshot.backoff import delay_after
from slingshot.cli import daemons
from slingshot.client import Client
from slingshot.errors import ProtocolError, Refused, SlingshotError, TryAgain, UsageError
from slingshot.logs import printable
from slingshot.model import VARIABLES, Grant
from slingshot.slurm.commands import SlurmCommands

_MODES = ("auto", "off", "require")
# sbatch and salloc leave their --hwcoll here, and srun takes it from here.
_INHERITED_MODE = "SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll"
# Each try makes the daemon ask Slurm and the fabric manager.
_MAX_PAUSE_SECONDS = 10
_OUTSIDE = "run works only inside an allocation; use it in a batch script or under salloc"


class _Request(NamedTuple):
    client: Client
    job: int
    nodes: int
    mode: str


class _Step(NamedTuple):
    grant: Grant
    client: Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--hwcoll=MODE] [--wait SECONDS] -- COMMAND..."
    parser.add_argument(
        "--hwcoll",
        choices=_MODES,
        help="use collectives if available, never, or do not run without them "
        "(default: as the job was submitted, else the site's default)",
    )
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=_seconds,
        default=0,
        help="keep trying this long while the pool is full or a service is down",
    )
    daemons.add_arguments(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise UsageError("name a command, as in: slingshot-admin run -- mpiexec ./solver")
    job = _job_id()
    inherited = os.environ.get(_INHERITED_MODE)
    mode = args.hwcoll or (inherited if inherited in _MODES else None)
    # A step holds nothing until its command takes an address, so a signal may simply end us here.
    step = None if mode == "off" else _obtain(args, job, mode)

    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    if step:
        environment |= step.grant.environment()
    if args.hwcoll:
        # Launchers start their helpers through srun, which must not follow another choice.
        environment[_INHERITED_MODE] = args.hwcoll
    try:
        return launch.supervise(command, environment, afterwards=lambda: _release(step))
    except launch.CannotStart as error:
        _say(str(error))
        return error.status


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("write a number of seconds, 0 or more, with no unit")


def _job_id() -> int:
    text = os.environ.get("SLURM_JOB_ID")
    if not text:
        raise UsageError(f"SLURM_JOB_ID is not set: {_OUTSIDE}")
    if not re.fullmatch(r"[1-9][0-9]{0,9}", text):
        raise UsageError(f'SLURM_JOB_ID is "{printable(text, 40)}", not a job id: {_OUTSIDE}')
    return int(text)


def _obtain(args: argparse.Namespace, job: int, mode: str | None) -> _Step | None:
    """None means that the command runs without collectives."""
    try:
        return _keep_asking(args, job, mode)
    except UsageError:
        raise
    except SlingshotError as error:
        reason = printable(str(error), 1000)
        if mode != "require":
            _say(f"running without hardware collectives: {reason}")
            return None
        failure = TryAgain if isinstance(error, TryAgain) else SlingshotError
        raise failure(f"hardware collectives are required but not available: {reason}") from None


def _keep_asking(args: argparse.Namespace, job: int, mode: str | None) -> _Step | None:
    deadline = time.monotonic() + args.wait
    failures = 0
    request = None
    while True:
        try:
            request = request or _prepare(args, job, mode)
            return _ask(request) if request else None
        except TryAgain as error:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise
            if not failures:
                reason = printable(str(error), 1000)
                _say(f"waiting up to {args.wait:g} s for hardware collectives: {reason}")
            failures += 1
            time.sleep(min(delay_after(failures, _MAX_PAUSE_SECONDS), remaining))


def _prepare(args: argparse.Namespace, job: int, mode: str | None) -> _Request | None:
    """None means that there is nothing to ask for."""
    slurm = SlurmCommands(own_jobs_only=True)
    cluster = slurm.cluster().name
    if (home := os.environ.get("SLURM_CLUSTER_NAME") or cluster).lower() != cluster:
        raise Refused("wrong_cluster", f"job {job} is on cluster {home}, but this is {cluster}")
    parts = slurm.job(job)
    if parts and (leader := policy.leader_of(parts).leader) != job:
        job, parts = leader, slurm.job(leader)
    if not policy.holds_nodes(parts):
        raise UsageError(f"job {job} (SLURM_JOB_ID) is not running: {_OUTSIDE}")
    nodes = sum(part.nodes for part in parts)

    client, line = daemons.find(args, cluster)
    site = line.arguments if line else {}
    mode = mode or site.get("default")
    threshold = site.get("min_nodes", "")
    if mode == "off" or (threshold.isdecimal() and nodes < int(threshold)):
        return None
    return _Request(client, job, nodes, "require" if mode == "require" else "auto")


def _ask(request: _Request) -> _Step | None:
    client, job, nodes, mode = request
    key = f"run-{os.urandom(8).hex()}"
    reply = client.ask("grant", job=job, step=key, nodes=nodes, mode=mode)
    if reply["status"] == "skipped":
        return None
    if reply["status"] != "granted":
        code, reason = reply.get("code", ""), reply.get("reason", "the daemon gave no reason")
        raise TryAgain(reason) if code == "pool_full" else Refused(code, reason)
    try:
        name, token, url = reply["name"], reply["token"], reply["url"]
        sizes = int(reply["addrs"]), int(reply["min_nodes"])
    except (KeyError, ValueError):
        raise ProtocolError("the daemon's grant is incomplete") from None
    return _Step(Grant(name, key, token, url, *sizes, reply.get("cacert")), client)


def _release(step: _Step | None) -> None:
    if not step:
        return
    try:
        reply = step.client.ask("release", name=step.grant.name, step=step.grant.step)
        if reply["status"] != "ok":
            raise Refused(reply.get("code", ""), reply.get("reason", "the daemon gave no reason"))
    except SlingshotError as error:
        _say(f"the command's addresses stay taken until the job ends: {printable(str(error))}")


def _say(message: str) -> None:
    # A closed stderr must not stop the command, change its status, or send this to stdout.
    with suppress(OSError):
        if sys.stderr:
            print(f"slingshot-admin: {message}", file=sys.stderr, flush=True)
