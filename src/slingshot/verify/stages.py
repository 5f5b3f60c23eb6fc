"""Follows one job from the queue until its record has left the fabric manager."""

import hashlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from slingshot import policy, probe
from slingshot.client import Client
from slingshot.config import Config
from slingshot.doctor.findings import Finding, Status, failure, ok, skipped
from slingshot.errors import SlingshotError, SlurmError, TryAgain
from slingshot.fabric import Fabric
from slingshot.model import Grant, Record, RecordName
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.plugstack import PluginLine
from slingshot.verify.job import CACERT, TOKEN, Job, Task, count_idle, node_states
from slingshot.verify.signals import Signals

# Even an idle cluster's scheduler needs a few seconds, however short --wait is.
_SCHEDULER_SECONDS = 10
_MIN_LAUNCH_SECONDS = 60
_MAX_POLL_SECONDS = 2
_NODES_NAMED = 5
_WAITS = {"nodes": "waiting for nodes", "job_released": "waiting for the record to go"}
_DOCTOR = "run `slingshot-admin doctor`"


class Request(NamedTuple):
    nodes: int | None  # None for the smallest step that gets collectives
    placement: dict[str, str]  # sbatch's options, by their long names
    wait: float
    timeout: float
    multicast: bool = False
    members: Sequence[str] | None = None
    vni: int = 1


class Failed(SlingshotError):
    def __init__(self, detail: str, remedy: str = _DOCTOR) -> None:
        super().__init__(detail)
        self.remedy = remedy


class NoNodes(Failed):
    def __init__(self, detail: str) -> None:
        super().__init__(detail, "try later, or give a longer --wait or another --partition")


class Verification:
    """Each stage returns what it saw, or raises SlingshotError."""

    def __init__(
        self,
        config: Config,
        request: Request,
        find_daemons: Callable[[], tuple[Client, PluginLine | None]],
    ) -> None:
        self.findings: list[Finding] = []
        self.try_again = False  # nothing was tested, through no fault of the installation
        self.job: Job | None = None
        self.name: str | None = None
        self.tasks: list[Task] = []
        self._config = config
        self._request = request
        self._launch_seconds = max(request.timeout, _MIN_LAUNCH_SECONDS)
        self._find_daemons = find_daemons
        self._fabric = Fabric(config)
        self._signals = Signals()

    def run(self, progress: Callable[[int, int, str], None]) -> None:
        """Raises Interrupted on a signal, once the job has been cancelled."""
        # Each stage, with the one that must have passed before it.
        stages: dict[str, tuple[Callable[[], str], str | None]] = {
            "setup": (self._set_up, None),
            "nodes": (self._get_nodes, "setup"),
            "step": (self._start_step, "nodes"),
            "record": (self._check_record, "step"),
            "variables": (self._check_variables, "record"),
            "multicast": (self._create_multicast, "variables"),
            "step_released": (self._check_step_released, "record"),
            "job_released": (self._check_job_released, "record"),
        }
        if not self._request.multicast:
            del stages["multicast"]
        with self._signals:
            try:
                for done, (check, (stage, needs)) in enumerate(stages.items()):
                    progress(done, len(stages), _WAITS.get(check, check))
                    self._attempt(check, stage, needs)
            finally:
                with self._signals.held():
                    self._clean_up()

    def _attempt(self, check: str, stage: Callable[[], str], needs: str | None) -> None:
        if needs and not any(f.check == needs and f.status is Status.OK for f in self.findings):
            self.findings += skipped(f"needs {needs}", check)
            return
        try:
            self.findings.append(ok(check, stage()))
        except (SlingshotError, OSError) as error:
            self.try_again |= check in ("setup", "nodes") and isinstance(
                error, NoNodes | SlurmError
            )
            remedy = error.remedy if isinstance(error, Failed) else _DOCTOR
            self.findings.append(failure(check, str(error), remedy))

    def _clean_up(self) -> None:
        try:
            if self.job:
                self.job.cancel()
        except SlingshotError as error:
            self.findings.append(failure("cancel", str(error), "cancel it with scancel"))

    def _set_up(self) -> str:
        """Finds what is plainly broken before any node is taken."""
        self._cluster = SlurmCommands(own_jobs_only=True).cluster().name
        self._client, line = self._find_daemons()
        least = line.arguments.get("min_nodes", "") if line else ""
        threshold = max(self._config.hwcoll_num_nodes, int(least) if least.isdecimal() else 1)
        self._nodes = self._request.nodes or threshold
        if self._nodes < threshold:
            detail = f"a step of {self._nodes} node(s) gets no collectives"
            raise Failed(detail, f"give --nodes {threshold} or more")
        statuses = self._ask_daemons("status")
        self._period: float = min(status["cleanup_period"] for status in statuses)
        self._fabric.names()
        return f"Slurm, the fabric manager and {len(statuses)} daemon(s) answer"

    def _get_nodes(self) -> str:
        request = self._request
        deadline = time.monotonic() + request.wait
        self._wait_for_idle_nodes()
        patience = max(deadline - time.monotonic(), _SCHEDULER_SECONDS)
        options = [f"--{key}={value}" for key, value in request.placement.items()]
        self.job = job = Job(self._nodes)
        try:
            with self._signals.held():
                job.submit(options, 1 + math.ceil(4 * self._launch_seconds / 60), patience)
        except SlurmError:
            raise
        except SlingshotError as error:
            if "--hwcoll" in str(error):
                raise Failed(f"the plugin is not loaded: {error}") from None
            remedy = "give the --partition, --account, --qos or --constraint that this site needs"
            raise Failed(str(error), remedy) from None
        self.name = str(RecordName(self._cluster, job.id or 0))
        _wait(lambda: job.state()[0] != "PENDING", patience)
        _wait(lambda: job.state()[0] != "CONFIGURING", self._launch_seconds)
        state, reason = job.state()
        if state in ("PENDING", "CONFIGURING"):
            raise NoNodes(f"job {job.id} did not start in time: it is {state} ({reason})")
        if state != "RUNNING":
            raise Failed(f"job {job.id} is {state} ({reason})", "see the logs of Slurm's daemons")
        return f"job {job.id} has {self._nodes} node(s)"

    def _wait_for_idle_nodes(self) -> None:
        """So that the test preempts nobody. Which nodes meet a constraint is left to Slurm."""
        partition = self._request.placement.get("partition")
        where = f"partition {partition}" if partition else "the default partition"
        if "reservation" in self._request.placement:
            return  # its nodes never show as idle
        total = node_states(partition).total()
        if partition and not total:
            detail = f"{where} does not exist, or has no nodes"
            raise Failed(detail, "correct --partition; sinfo lists them")
        if total < self._nodes:
            detail = f"{where} has {total} node(s), and the test needs {self._nodes}"
            raise Failed(detail, "name a larger one with --partition; sinfo lists them")
        if not _wait(lambda: count_idle(node_states(partition)) >= self._nodes, self._request.wait):
            states = ", ".join(f"{n} {state}" for state, n in node_states(partition).most_common())
            raise NoNodes(
                f"{self._nodes} idle node(s) did not come free within {self._request.wait:g} s: "
                f"{where} has {states}"
            )

    def _start_step(self) -> str:
        assert self.job
        self.tasks = self.job.start_step(self._launch_seconds)
        self._step = self.tasks[0].step
        return f"step {self.job.id}.{self._step} runs on {_some([t.node for t in self.tasks])}"

    def _record(self) -> Record:
        record = self._fabric.get(str(self.name))
        if not record:
            raise Failed(f"the fabric manager has no record {self.name}, though the job is running")
        return record

    def _check_record(self) -> str:
        config, record = self._config, self._record()
        self._grant = Grant(
            record.name,
            self._step,
            record.token,
            f"{config.fm_url}/fabric/collectives/multicasts",
            config.hwcoll_addrs_per_job,
            config.hwcoll_num_nodes,
            config.task_cacert,
        )
        if record.limit != config.hwcoll_addrs_per_job:
            raise Failed(
                f"{record.name} has a quota of {record.limit}, "
                f"not hwcoll_addrs_per_job={config.hwcoll_addrs_per_job}",
                f"restart the daemon if slingshot.conf has changed; else {_DOCTOR}",
            )
        return f"the fabric manager holds {record.name}, with a quota of {record.limit}"

    def _check_variables(self) -> str:
        expected = self._grant.environment()
        expected[TOKEN] = hashlib.sha256(self._grant.token.encode()).hexdigest()
        faults = defaultdict[str, list[str]](list)
        for task in self.tasks:
            for name, wanted in expected.items():
                if (value := task.variables[name]) == wanted:
                    continue
                wrong = "is not the record's" if name == TOKEN else f'is "{value}", not "{wanted}"'
                faults[f"{name} {wrong if value else 'is not set'}"].append(task.node)
            if task.cacert_unreadable:
                faults[f"{task.variables[CACERT]} (task_cacert) is unreadable"].append(task.node)
        if faults:
            raise Failed(
                "; ".join(f"{fault} on {_some(nodes)}" for fault, nodes in faults.items()),
                "check the plugin and TaskProlog on those nodes, and that the daemon has been "
                "restarted since slingshot.conf changed",
            )
        return f"all {len(self.tasks)} task(s) have the right {len(expected)} variables"

    def _create_multicast(self) -> str:
        """Made from this host, with what the tasks have. The step's release must free it."""
        request, trust = self._request, self._config.task_cacert
        # task_cacert need exist only on the nodes.
        elsewhere = trust and trust != "yes" and not os.path.exists(trust)
        cacert = (self._config.fm_mtls_ca or "yes") if elsewhere else None
        try:
            made = probe.create_multicast(
                self._grant.environment(), cacert, macs=request.members, vni=request.vni
            )
        except probe.ProbeError as error:
            remedy = "check --members and --vni, and that this host can reach fm_url"
            if not request.members:
                remedy = (
                    "a real fabric manager may refuse made-up members: give --members and --vni"
                )
            raise Failed(str(error), remedy) from None
        if not self._record().steps.get(self._step):
            detail = f"address {made.id} is not listed under step {self._step} of {self.name}"
            raise Failed(detail, "a step's release may not free it; see the fabric manager's log")
        members = "the given" if request.members else "made-up"
        return f"the step took address {made.id}, for {members} members"

    def _check_step_released(self) -> str:
        """A step that took no address leaves no trace in the record, so the daemon is asked too."""
        assert self.job
        job, timeout = self.job.id, self._request.timeout
        self.job.end_step(self._launch_seconds)

        def accepted() -> bool:
            events = (e for doc in self._ask_daemons("explain", job=job) for e in doc["events"])
            return any(event["step"] == self._step and event.get("released") for event in events)

        remedy = "read the daemon's log, under `serve --debug` if need be"
        if not _wait(accepted, timeout):
            detail = f"no daemon has had the step's release accepted within {timeout:g} s"
            raise Failed(detail, remedy)
        # This raises if the record has gone, which would have freed the addresses too.
        if not _wait(lambda: not self._record().steps.get(self._step), timeout):
            raise Failed(f"{self.name} still lists addresses of the released step", remedy)
        return f"the fabric manager accepted the release, and step {self._step} holds no address"

    def _check_job_released(self) -> str:
        assert self.job
        job, timeout = self.job, self._request.timeout
        with self._signals.held():
            job.cancel()
        # The record rightly stays while the nodes' epilogs run, up to the grace period.
        ending = {"COMPLETING", *policy.HOLDING_STATES}
        _wait(
            lambda: job.state()[0] not in ending,
            self._config.completing_grace + self._launch_seconds,
        )
        # A site without the epilog's hint relies on the sweep, and one may just have begun.
        ended, patience = time.monotonic(), 2 * self._period + timeout
        if not _wait(lambda: not self._fabric.get(str(self.name)), patience):
            detail = f"{self.name} is still there {patience:g} s after the job's end"
            raise Failed(detail, f"{_DOCTOR}, and `slingshot-admin cleanup --dry-run`")
        return f"{self.name} was gone {time.monotonic() - ended:.1f} s after the job's end"

    def _ask_daemons(self, op: str, **fields: object) -> list[dict[str, Any]]:
        documents, errors = [], []
        for server in self._client.servers:
            try:
                documents.append(self._client.document(server, op, **fields))
            except TryAgain as error:
                errors.append(str(error))
        if not documents:
            raise TryAgain("; ".join(errors))
        return documents


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    """Says whether `condition` came true in time. Only the last look may fail for no answer."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while (left := deadline - time.monotonic()) > 0:
        with suppress(TryAgain):
            if condition():
                return True
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, _MAX_POLL_SECONDS)
    return condition()


def _some(nodes: list[str]) -> str:
    more = len(nodes) - _NODES_NAMED
    return ",".join(sorted(nodes)[:_NODES_NAMED]) + (f" and {more} more" if more > 0 else "")
