"""Does for any launcher what the plugin does for srun: asks for a grant, and releases it."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from slingshot.admin.run import launch
from slingshot.admin.run.bounded import within
from slingshot.admin.run.clock import RUNNING
from slingshot.admin.run.waiting import Waiter
from slingshot.concurrency.deadline import Deadline
from slingshot.config import Address
from slingshot.environment import callers_environment
from slingshot.errors import (
    PASSING,
    AuthError,
    Code,
    ProtocolError,
    Refused,
    SlingshotError,
    SlurmError,
    TooSlow,
    TryAgain,
    UsageError,
)
from slingshot.model import MAX_ID, MAX_WAIT_SECONDS, VARIABLES, Auth, Grant, Mode
from slingshot.native import sealed
from slingshot.protocol import discovery
from slingshot.protocol.client import Client, Unserved
from slingshot.protocol.wire import Message, ReplyStatus
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.plugstack import (
    INHERITED_ADDRS,
    INHERITED_MODE,
    INHERITED_WAIT,
    PluginSettings,
    parse_wait,
)
from slingshot.slurm.source import readable
from slingshot.text import printable

# The client gives up this much sooner than we do, because it can say more exactly why.
_CLIENT_MARGIN_SECONDS = 0.05
_OUTSIDE = "run works only inside an allocation"
_GO_INSIDE = "use it in a batch script or under salloc"


class _Job(NamedTuple):
    cluster: str
    leader: int
    nodes: int
    is_trial: bool
    is_left_to_stock: bool


class Step:
    """One command in the job of SLURM_JOB_ID. `say` takes the notices for its user."""

    def __init__(
        self,
        mode: Mode | None,
        wait: float | None,
        overrides: discovery.Overrides,
        say: Callable[[str], None],
        addrs: int | None = None,
    ) -> None:
        inherited = os.environ.get(INHERITED_MODE)
        self._chosen = mode
        self._mode = mode or next((one for one in Mode if one == inherited), None)
        self._wait, self._overrides, self._say = wait, overrides, say
        if wait is None:
            required = self._mode is Mode.REQUIRE
            wait = parse_wait(os.environ.get(INHERITED_WAIT, "")) if required else 0
        self._waiter = Waiter(wait, say)
        self._key = f"run-{os.urandom(8).hex()}"
        self._addrs = addrs or parse_addrs(os.environ.get(INHERITED_ADDRS, ""))
        self._job_id = _job_id()
        self._site: PluginSettings | None = None
        self._job: _Job | None = None
        self._is_large_enough = False  # by a daemon's word, whatever min_nodes says

    def run(self, command: Sequence[str]) -> int:
        """Returns the status that a shell would give."""
        # A step holds nothing until its command takes an address, so a signal may end us here.
        grant = None if self._mode is Mode.OFF else self._obtain()
        stale = () if self._is_served_by_stock() else VARIABLES
        environment = {
            name: value for name, value in callers_environment().items() if name not in stale
        }
        if grant:
            environment |= grant.environment()
        if self._chosen:
            # Launchers start their helpers through srun, which must not follow another choice.
            environment[INHERITED_MODE] = self._chosen
        if self._addrs:
            environment[INHERITED_ADDRS] = str(self._addrs)
        if self._wait is not None:
            environment[INHERITED_WAIT] = str(min(math.ceil(self._wait), MAX_WAIT_SECONDS))
        release = partial(self._release, grant) if grant else None
        return launch.supervise(command, environment, afterwards=release)

    def _is_served_by_stock(self) -> bool:
        """In a trial, we may be a task of a step that Slurm's own plugin has served."""
        return bool(self._job and self._job.is_left_to_stock) and _has_variables()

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
        while True:
            try:
                return self._try_once()
            except TryAgain as error:
                if not self._waiter.go_on(error):
                    raise

    def _try_once(self) -> Grant | None:
        """Until the site's timeout_ms and require_wait have been read, their defaults hold."""
        deadline = self._waiter.begin(self._site or PluginSettings())
        if not self._site:
            find = partial(discovery.find, self._overrides)
            self._site = within(deadline, find, _slurm_is_slow(deadline))
            deadline = self._waiter.begin(self._site, deadline.spent)
        site, required = self._site, self._mode is Mode.REQUIRE
        is_off = (self._mode or site.default) is Mode.OFF
        if is_off and not _has_variables():
            return None
        job = self._job = self._job or within(
            deadline, partial(_look_up, self._job_id), _slurm_is_slow(deadline)
        )
        if is_off or self._is_served_by_stock() or (job.is_trial and not self._mode):
            return None
        if job.nodes >= site.min_nodes or self._is_large_enough:
            return self._ask(site, job, deadline, required and self._waiter.is_first_or_last)
        return self._ask_for_small_job(site, job) if required else None

    def _ask_for_small_job(self, site: PluginSettings, job: _Job) -> Grant | None:
        """The daemon's threshold may be below min_nodes, and only the daemon can say so."""
        try:
            return self._ask(site, job, _deadline(site), persist=False)
        except Refused as refusal:
            if refusal.code != Code.DISABLED:
                raise
            return None
        except (TryAgain, AuthError) as error:
            refusals = error.refusals.values() if isinstance(error, Unserved) else ()
            if any(one.get("code") not in (Code.WRONG_CLUSTER, Code.VERSION) for one in refusals):
                self._is_large_enough = True
                raise
            return None

    def _ask(
        self, site: PluginSettings, job: _Job, deadline: Deadline, persist: bool
    ) -> Grant | None:
        mode, holder = self._mode or Mode.AUTO, self._waiter.holder
        step = {"job": job.leader, "step": self._key, "nodes": job.nodes, "mode": mode}
        step |= {"chosen": int(bool(self._mode)), "trial": int(job.is_trial)}
        asked = site._replace(server=(holder,)) if holder else site
        reply, server = _exchange(
            asked,
            job,
            deadline,
            "grant",
            persist,
            lambda: {**step, "addrs": self._addrs, **self._waiter.keys()},
        )
        self._site = site._replace(server=tuple(dict.fromkeys((server, *site.server))))
        if reply["status"] == ReplyStatus.SKIPPED:
            return None
        if reply["status"] != ReplyStatus.GRANTED:
            raise _refusal(reply, server)
        try:
            name, token, url = reply["name"], reply["token"], reply["url"]
            sizes = int(reply["addrs"]), int(reply["min_nodes"])
        except (KeyError, ValueError):
            raise ProtocolError("the daemon's grant is incomplete") from None
        if sizes[0] < self._addrs:
            reason = printable(reply.get("reason", "the daemon gave no reason"))
            self._say(f"running with {sizes[0]} multicast addresses, not {self._addrs}: {reason}")
        return Grant(name, self._key, token, url, *sizes, reply.get("cacert"))

    def _release(self, grant: Grant) -> None:
        if not (self._site and self._job):
            return
        try:
            deadline, step = _deadline(self._site), {"name": grant.name, "step": grant.step}
            # Slurm does not know this step, so no sweep would make up for a lost release.
            reply, server = _exchange(self._site, self._job, deadline, "release", True, step.copy)
            if reply["status"] != ReplyStatus.OK:
                raise _refusal(reply, server)
        except SlingshotError as error:
            reason = printable(str(error))
            self._say(f"the command's addresses stay taken until the job ends: {reason}")


def parse_addrs(text: str) -> int:
    """The value of --hwcoll-addrs, or 0 if `text` is not one."""
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) and int(text) <= MAX_ID else 0


def _has_variables() -> bool:
    return all(name in os.environ for name in VARIABLES)


def _deadline(site: PluginSettings) -> Deadline:
    return Deadline(site.timeout_ms / 1000, RUNNING)


def _slurm_is_slow(deadline: Deadline) -> SlurmError:
    who = "Slurm, or its authentication service,"
    return SlurmError(f"{who} did not answer within {deadline.seconds:.3g} s")


def _look_up(job: int) -> _Job:
    slurm = SlurmCommands(own_jobs_only=True)
    known = slurm.cluster()
    cluster = known.name
    if (home := os.environ.get("SLURM_CLUSTER_NAME") or cluster).lower() != cluster:
        problem = f"job {job} is on cluster {home}, but this is {cluster}"
        raise Refused(Code.WRONG_CLUSTER, problem)
    found = readable(job, slurm.whole_job(job))
    if not found.holds_nodes:
        problem = f"job {job} (SLURM_JOB_ID) is not running: {_OUTSIDE}"
        raise UsageError(problem, remedy=_GO_INSIDE)
    trial = known.stock_plugin_active, known.leaves_to_stock(found.nodes)
    return _Job(cluster, found.leader.leader, found.nodes, *trial)


def _exchange(
    site: PluginSettings,
    job: _Job,
    deadline: Deadline,
    op: str,
    persist: bool,
    make_fields: Callable[[], Mapping[str, Any]],
) -> tuple[Message, Address]:
    """The reply, and who gave it. The fields are made anew if a stop makes us ask again."""

    def ask() -> tuple[Message, Address]:
        fields = make_fields()
        left = deadline.remaining - fields.get("hold_ms", 0) / 1000
        seconds = max(left - _CLIENT_MARGIN_SECONDS, left / 2)
        client = Client(site._replace(timeout_ms=int(seconds * 1000)), job.cluster)
        if site.auth is Auth.SLURM:
            sealed.load()  # no wait brings a missing library
        try:
            return client.ask(op, persist=persist, **fields), client.servers[0]
        except AuthError as error:  # munged or sackd may be restarting
            raise TryAgain(str(error)) from None

    slow = f"the authentication service or DNS did not answer within {deadline.seconds:.3g} s"
    return within(deadline, ask, TooSlow(slow))


def _job_id() -> int:
    text = os.environ.get("SLURM_JOB_ID", "")
    if re.fullmatch(r"[1-9][0-9]{0,9}", text):
        return int(text)
    fault = f'"{printable(text, 40)}", not a job id' if text else "not set"
    raise UsageError(f"SLURM_JOB_ID is {fault}: {_OUTSIDE}", remedy=_GO_INSIDE)


def _refusal(reply: Message, server: Address) -> SlingshotError:
    code, reason = reply.get("code", ""), reply.get("reason", "the daemon gave no reason")
    return Unserved(reason, {server: reply}) if code in PASSING else Refused(code, reason)
