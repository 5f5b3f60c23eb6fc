"""Does for any launcher what the plugin does for srun: asks for a grant, and releases it."""

import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from slingshot.admin.run import launch
from slingshot.admin.run.bounded import within
from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Address
from slingshot.environment import callers_environment
from slingshot.errors import (
    Code,
    ProtocolError,
    Refused,
    SlingshotError,
    TryAgain,
    UsageError,
)
from slingshot.model import MAX_ID, VARIABLES, Grant, Mode
from slingshot.protocol import discovery
from slingshot.protocol.client import Client
from slingshot.protocol.wire import Message, ReplyStatus
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.plugstack import PluginSettings
from slingshot.slurm.source import readable
from slingshot.text import printable

# sbatch and salloc leave their --hwcoll here, and srun takes it from here.
_INHERITED_MODE = "SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll"
_INHERITED_ADDRS = f"{_INHERITED_MODE}_addrs"
# Each try makes the daemon ask Slurm and the fabric manager.
_MAX_PAUSE_SECONDS = 10
# The client gives up this much sooner than we do, because it can say more exactly why.
_CLIENT_MARGIN_SECONDS = 0.05
_OUTSIDE = "run works only inside an allocation"
_GO_INSIDE = "use it in a batch script or under salloc"


class _Job(NamedTuple):
    cluster: str
    leader: int
    nodes: int


class Step:
    """One command in the job of SLURM_JOB_ID. `say` takes the notices for its user."""

    def __init__(
        self,
        mode: Mode | None,
        wait: float,
        overrides: discovery.Overrides,
        say: Callable[[str], None],
        addrs: int | None = None,
    ) -> None:
        inherited = os.environ.get(_INHERITED_MODE)
        self._chosen = mode
        self._mode = mode or next((one for one in Mode if one == inherited), None)
        self._wait, self._overrides, self._say = wait, overrides, say
        self._addrs = addrs or parse_addrs(os.environ.get(_INHERITED_ADDRS, ""))
        self._job_id = _job_id()
        self._site: PluginSettings | None = None
        self._job: _Job | None = None

    def run(self, command: Sequence[str]) -> int:
        """Returns the status that a shell would give."""
        # A step holds nothing until its command takes an address, so a signal may end us here.
        grant = None if self._mode is Mode.OFF else self._obtain()
        environment = {
            name: value for name, value in callers_environment().items() if name not in VARIABLES
        }
        if grant:
            environment |= grant.environment()
        if self._chosen:
            # Launchers start their helpers through srun, which must not follow another choice.
            environment[_INHERITED_MODE] = self._chosen
        if self._addrs:
            environment[_INHERITED_ADDRS] = str(self._addrs)
        release = partial(self._release, grant) if grant else None
        return launch.supervise(command, environment, afterwards=release)

    def _obtain(self) -> Grant | None:
        """None means that the command runs without collectives."""
        try:
            return self._keep_asking()
        except UsageError:
            raise
        except SlingshotError as error:
            reason = printable(str(error), 1000)
            if self._mode is not Mode.REQUIRE:
                self._say(f"running without hardware collectives: {reason}")
                return None
            kind = TryAgain if isinstance(error, TryAgain) else SlingshotError
            raise kind(f"hardware collectives are required but not available: {reason}") from None

    def _keep_asking(self) -> Grant | None:
        deadline, failures = time.monotonic() + self._wait, 0
        while True:
            try:
                return self._try_once()
            except TryAgain as error:
                if (remaining := deadline - time.monotonic()) <= 0:
                    raise
                if not failures:
                    reason = printable(str(error), 1000)
                    self._say(f"waiting up to {self._wait:g} s for hardware collectives: {reason}")
                failures += 1
                time.sleep(min(delay_after(failures, _MAX_PAUSE_SECONDS), remaining))

    def _try_once(self) -> Grant | None:
        """Takes at most timeout_ms, like srun. Until that has been read, its default holds."""
        deadline = _deadline(self._site or PluginSettings())
        if not self._site:
            find = partial(discovery.find, self._overrides)
            self._site = within(deadline.remaining, find, _slurm_is_slow(deadline))
            deadline = _deadline(self._site, deadline.spent)
        site = self._site
        if (self._mode or site.default) is Mode.OFF:
            return None
        job = self._job = self._job or within(
            deadline.remaining, partial(_look_up, self._job_id), _slurm_is_slow(deadline)
        )
        return self._ask(site, job, deadline) if job.nodes >= site.min_nodes else None

    def _ask(self, site: PluginSettings, job: _Job, deadline: Deadline) -> Grant | None:
        key, mode = f"run-{os.urandom(8).hex()}", self._mode or Mode.AUTO
        reply, servers = _exchange(
            site,
            job,
            deadline,
            "grant",
            mode is Mode.REQUIRE,
            job=job.leader,
            step=key,
            nodes=job.nodes,
            mode=mode,
            addrs=self._addrs,
        )
        self._site = site._replace(server=servers)
        if reply["status"] == ReplyStatus.SKIPPED:
            return None
        if reply["status"] != ReplyStatus.GRANTED:
            raise _refusal(reply)
        try:
            name, token, url = reply["name"], reply["token"], reply["url"]
            sizes = int(reply["addrs"]), int(reply["min_nodes"])
        except (KeyError, ValueError):
            raise ProtocolError("the daemon's grant is incomplete") from None
        if sizes[0] < self._addrs:
            reason = printable(reply.get("reason", "the daemon gave no reason"))
            self._say(f"running with {sizes[0]} multicast addresses, not {self._addrs}: {reason}")
        return Grant(name, key, token, url, *sizes, reply.get("cacert"))

    def _release(self, grant: Grant) -> None:
        if not (self._site and self._job):
            return
        try:
            deadline, step = _deadline(self._site), {"name": grant.name, "step": grant.step}
            # Slurm does not know this step, so no sweep would make up for a lost release.
            reply, _ = _exchange(self._site, self._job, deadline, "release", True, **step)
            if reply["status"] != ReplyStatus.OK:
                raise _refusal(reply)
        except SlingshotError as error:
            reason = printable(str(error))
            self._say(f"the command's addresses stay taken until the job ends: {reason}")


def parse_addrs(text: str) -> int:
    """The value of --hwcoll-addrs, or 0 if `text` is not one."""
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) and int(text) <= MAX_ID else 0


def _deadline(site: PluginSettings, spent: float = 0) -> Deadline:
    return Deadline(site.timeout_ms / 1000, SYSTEM, spent)


def _slurm_is_slow(deadline: Deadline) -> str:
    return f"Slurm, or its authentication service, did not answer within {deadline.seconds:g} s"


def _look_up(job: int) -> _Job:
    slurm = SlurmCommands(own_jobs_only=True)
    cluster = slurm.cluster().name
    if (home := os.environ.get("SLURM_CLUSTER_NAME") or cluster).lower() != cluster:
        problem = f"job {job} is on cluster {home}, but this is {cluster}"
        raise Refused(Code.WRONG_CLUSTER, problem)
    found = readable(job, slurm.whole_job(job))
    if not found.holds_nodes:
        problem = f"job {job} (SLURM_JOB_ID) is not running: {_OUTSIDE}"
        raise UsageError(problem, remedy=_GO_INSIDE)
    return _Job(cluster, found.leader.leader, found.nodes)


def _exchange(
    site: PluginSettings, job: _Job, deadline: Deadline, op: str, persist: bool, /, **fields: object
) -> tuple[Message, tuple[Address, ...]]:
    """The reply, and the servers with the one that gave it first."""

    def ask() -> tuple[Message, tuple[Address, ...]]:
        seconds = max(deadline.remaining - _CLIENT_MARGIN_SECONDS, deadline.remaining / 2)
        client = Client(site._replace(timeout_ms=int(seconds * 1000)), job.cluster)
        return client.ask(op, persist=persist, **fields), tuple(client.servers)

    slow = f"the authentication service or DNS did not answer within {deadline.seconds:g} s"
    return within(deadline.remaining, ask, slow)


def _job_id() -> int:
    text = os.environ.get("SLURM_JOB_ID", "")
    if re.fullmatch(r"[1-9][0-9]{0,9}", text):
        return int(text)
    fault = f'"{printable(text, 40)}", not a job id' if text else "not set"
    raise UsageError(f"SLURM_JOB_ID is {fault}: {_OUTSIDE}", remedy=_GO_INSIDE)


def _refusal(reply: Message) -> SlingshotError:
    code, reason = reply.get("code", ""), reply.get("reason", "the daemon gave no reason")
    return TryAgain(reason) if code in (Code.POOL_FULL, Code.PAUSED) else Refused(code, reason)
