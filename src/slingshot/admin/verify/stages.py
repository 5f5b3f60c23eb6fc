"""Follows one job from the queue until its record has left the fabric manager."""

import math
import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from slingshot import __version__, probe
from slingshot.admin import task_url
from slingshot.admin.findings import (
    Finding,
    Outcome,
    Status,
    failure,
    from_error,
    info,
    ok,
    run_check,
    skipped,
)
from slingshot.admin.verify import hint, plugins, reach
from slingshot.admin.verify.fleet import UNCHECKED, Fleet
from slingshot.admin.verify.job import (
    SCHEDULER_SECONDS,
    Job,
    NoNodes,
    StepFailed,
    wait,
    wait_for_idle_nodes,
)
from slingshot.admin.verify.signals import Signals
from slingshot.admin.verify.survey import Survey
from slingshot.admin.verify.task import TOKEN, URL, Task, arguments_for
from slingshot.admin.verify.variables import check_variables
from slingshot.config import Config
from slingshot.core.grant import make_grant
from slingshot.core.quota import JobFacts, choose_quota, facts_of
from slingshot.errors import SlingshotError, SlurmError, TryAgain
from slingshot.fabric import Fabric
from slingshot.model import HOLDING_STATES, Record, RecordName
from slingshot.protocol import discovery
from slingshot.protocol.client import Client
from slingshot.protocol.health import Document, ask_all
from slingshot.slurm import hostlists
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.nodes import list_nodes
from slingshot.slurm.run import PluginNotLoaded, Rejected

_MIN_LAUNCH_SECONDS = 60
_WAITS = {"nodes": "waiting for nodes", "job_released": "waiting for the record to go"}
_DOCTOR = "run `slingshot-admin doctor`"

Stage = Callable[[], Outcome]


class Request(NamedTuple):
    nodes: int | None  # None for the smallest step that gets collectives
    placement: dict[str, str]  # sbatch's options, by their long names
    wait: float
    timeout: float
    multicast: bool
    members: Sequence[str] | None
    vni: int
    survey: Survey | None  # the nodes to check first


def _on_nodes(faults: dict[plugins.Fault, list[str]]) -> list[Finding]:
    statuses = {True: Status.WARNING, False: Status.FAILURE}
    return [
        plugins.on_nodes(statuses[fault.still_works], fault.detail, fault.remedy, names)
        for fault, names in faults.items()
    ]


class Verification:
    """Each stage returns what it saw, or raises SlingshotError."""

    def __init__(self, config: Config, request: Request, overrides: discovery.Overrides) -> None:
        self.findings: list[Finding] = []
        self.try_again = {UNCHECKED}  # checks whose failure is no fault of the installation
        self.job: Job | None = None
        self.name: str | None = None
        self.tasks: list[Task] = []
        self.fleet: Fleet | None = None
        self._placement = request.placement
        self._shunned: Collection[str] = ()
        self._cannot_launch: set[str] = set()  # nodes whose srun is known to get no grant
        self._plugin_faults: dict[plugins.Fault, list[str]] = {}
        self._served: set[str] = set()  # nodes whose srun has got one of ours
        self._blocked: dict[str, str] = {}  # why what needs a stage is skipped
        self._config = config
        self._request = request
        self._launch_seconds = max(request.timeout, _MIN_LAUNCH_SECONDS)
        self._overrides = overrides
        self._slurm = SlurmCommands(own_jobs_only=True)
        self._fabric = Fabric(config)
        self._signals = Signals()

    def run(self, progress: Callable[[int, int, str], None]) -> None:
        """Raises Interrupted on a signal, once the job has been cancelled."""
        # Each stage, with the one that must have passed before it.
        stages: dict[str, tuple[Stage, str | None]] = {
            "setup": (self._set_up, None),
            "survey": (lambda: self._survey(progress), "setup"),
            "nodes": (self._get_nodes, "setup"),
            "step": (self._run_step_from_here, "nodes"),
            "plugins": (self._check_plugins, "step"),
            "reach": (self._check_reach, "step"),
            "node_step": (self._start_step_from_node, "step"),
            "record": (self._check_record, "node_step"),
            "variables": (lambda: check_variables(self.tasks, self._grant), "record"),
            "multicast": (self._create_multicast, "variables"),
            "step_released": (self._check_step_released, "record"),
            "job_released": (self._check_job_released, "record"),
            "end_hint": (self._check_hint, "job_released"),
        }
        if self._request.survey:
            stages["nodes"] = self._get_nodes, "survey"
            del stages["plugins"], stages["reach"]
        else:
            del stages["survey"]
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
        self._judge_plugins()

    def _attempt(self, check: str, stage: Stage, needs: str | None) -> None:
        if needs in self._blocked:
            self._blocked[check] = self._blocked[needs]
            self.findings += [skipped(self._blocked[needs]).of(check)]
            return
        try:
            self.findings += run_check(stage, check)
        except (SlingshotError, OSError) as error:
            if check in ("setup", "survey", "nodes") and isinstance(error, NoNodes | SlurmError):
                self.try_again.add(check)
            self._blocked[check] = f"needs {check}"
            self.findings.append(from_error(error, _DOCTOR).of(check))

    def _judge_plugins(self) -> None:
        """Comes last, as the launches decide some of it, but is listed where it was seen."""
        if self.fleet:
            self.fleet.faults = plugins.after_launches(self.fleet.faults, self._served)
            self.findings[1:1] = self.fleet.findings()
        elif faults := plugins.after_launches(self._plugin_faults, self._served):
            at = [finding.check for finding in self.findings].index("reach")
            self.findings[at:at] = [finding.of("plugins") for finding in _on_nodes(faults)]

    def _clean_up(self) -> None:
        survey = self._request.survey
        for job in filter(None, [survey.job if survey else None, self.job]):
            try:
                job.cancel()
            except SlingshotError as error:
                self.findings.append(failure(str(error), "cancel it with scancel").of("cancel"))

    def _set_up(self) -> str:
        """Finds what is plainly broken before any node is taken."""
        self._cluster = self._slurm.cluster()
        plugin = discovery.find(self._overrides)
        self._client = Client(plugin)
        self._reference = plugins.find_reference(self._slurm.known_settings, plugin)
        servers = ",".join(map(str, self._reference.settings.server))
        self._arguments = arguments_for(str(self._reference.path), servers, self._config)
        threshold = max(self._config.hwcoll_num_nodes, plugin.min_nodes)
        self._nodes = self._request.nodes or threshold
        if self._nodes < threshold:
            detail = f"a step of {self._nodes} node(s) gets no collectives"
            raise SlingshotError(detail, remedy=f"give --nodes {threshold} or more")
        self._is_stocks = self._cluster.leaves_to_stock(self._nodes)
        statuses = self._ask_daemons("status")
        self._period: float = min(status["cleanup_period"] for status in statuses)
        self._fabric.names()
        return f"Slurm, the fabric manager and {len(statuses)} daemon(s) answer"

    def _survey(self, progress: Callable[[int, int, str], None]) -> list[Finding]:
        request, survey = self._request, self._request.survey
        assert survey
        try:
            survey.run(self._arguments, self._signals, request.wait, self._launch_seconds, progress)
        finally:  # what is known so far is worth having
            tasks = survey.tasks.values()
            faults = plugins.nodes_by_fault(tasks, self._reference, survey.nodes)
            self.fleet = fleet = Fleet(survey, faults | reach.nodes_by_fault(tasks, self._config))
        if place := fleet.place_for(self._nodes):
            self._placement, self._shunned = self._placement | place[0], place[1]
        else:
            self._blocked["survey"] = f"needs {self._nodes} sound nodes, idle and in one partition"
        return []

    def _get_nodes(self) -> str:
        deadline = time.monotonic() + self._request.wait
        if not self.fleet:  # a survey's nodes were idle just now, and may still be completing
            wait_for_idle_nodes(self._nodes, self._placement, self._request.wait)
        patience = max(deadline - time.monotonic(), SCHEDULER_SECONDS)
        minutes = 1 + math.ceil(4 * self._launch_seconds / 60)
        self.job = job = Job(self._nodes, self._arguments)
        try:
            with self._signals.held():
                job.submit(self._placement, self._shunned, minutes, patience)
        except PluginNotLoaded as error:
            raise SlingshotError(f"the plugin is not loaded: {error}") from None
        except Rejected as error:
            remedy = "give the --partition, --account, --qos or --constraint that this site needs"
            raise SlingshotError(str(error), remedy=remedy) from None
        self.name = str(RecordName(self._cluster.name, job.id or 0))
        job.wait_until_running(patience, self._launch_seconds)
        return f"job {job.id} has {self._nodes} node(s)"

    def _run_step_from_here(self) -> str:
        """As from a login node, so this host's plugin is tested too."""
        assert self.job
        self.tasks = self.job.start_step(self._launch_seconds)
        self.job.end_step(self._launch_seconds)
        nodes = hostlists.fold([task.node for task in self.tasks])
        return f"step {self.job.id}.{self.tasks[0].step}, launched from this host, runs on {nodes}"

    def _check_plugins(self) -> Outcome:
        """A plugin that still works is only a warning here, as an update may be under way."""
        nodes = {} if all(task.plugin for task in self.tasks) else list_nodes()
        self._plugin_faults = faults = plugins.nodes_by_fault(self.tasks, self._reference, nodes)
        self._rule_out(faults)
        return [] if faults else f"each node has version {__version__}, set up as on this host"

    def _check_reach(self) -> Outcome:
        self._rule_out(faults := reach.nodes_by_fault(self.tasks, self._config))
        manager = f"the fabric manager at {self._config.fm_url}{reach.answers(self.tasks)}"
        return _on_nodes(faults) or f"each node reaches every daemon, and {manager}"

    def _rule_out(self, faults: dict[plugins.Fault, list[str]]) -> None:
        for fault, names in faults.items():
            only_for_ranks = fault.kind in (plugins.Kind.NO_FM, plugins.Kind.UNREADABLE_CA)
            if not (fault.still_works or fault.needs_launch or only_for_ranks):
                self._cannot_launch.update(names)

    def _start_step_from_node(self) -> Outcome:
        """The last of its steps is left running."""
        assert self.job
        nodes = plugins.launchers(t for t in self.tasks if t.node not in self._cannot_launch)
        if not nodes:
            why = self._blocked["node_step"] = "needs a node whose plugin reaches a daemon"
            return skipped(why)
        for node in nodes:
            remedy = f"batch scripts need srun on {node}, and a plugin there that gets grants"
            try:
                self.tasks = self.job.start_step_from(node, self._launch_seconds)
            except StepFailed as error:
                raise SlingshotError(f"on {node}, {error}", remedy=remedy) from None
            if not any(task.variables[TOKEN] for task in self.tasks):
                raise SlingshotError(f"a step launched from {node} got no token", remedy=remedy)
            if not self._is_stocks:
                self._served.add(node)
            if node != nodes[-1]:
                self.job.end_step(self._launch_seconds)
        self._step = self.tasks[0].step
        return f"a step was launched from {', and one from '.join(nodes)}, as by a batch script"

    def _record(self) -> Record:
        record = self._fabric.get(str(self.name))
        if not record:
            raise SlingshotError(
                f"the fabric manager has no record {self.name}, though the job is running"
            )
        return record

    def _check_record(self) -> Outcome:
        config, record = self._config, self._record()
        self._grant = make_grant(config, record.name, self._step, record.token, record.limit)
        held = f"the fabric manager holds {record.name}, with a quota of {record.limit}"
        if self._is_stocks:
            least, url = self._cluster.stock_threshold, self.tasks[0].variables[URL]
            self._grant = replace(self._grant, url=url, min_nodes=least, cacert=None)
            detail = f"Slurm's own plugin served the steps, as the job has {least} nodes or more"
            remedy = (
                "to try ours, lower hwcoll_num_nodes in slingshot.conf and min_nodes in "
                f"plugstack.conf below {least}, and verify with fewer nodes than that"
            )
            return [ok(held), info(detail, remedy).of("trial")]
        assert self.job
        listed = self._slurm.job(self.job.id or 0)
        quota = choose_quota(config, facts_of(config, listed) if listed else JobFacts(self._nodes))
        if record.limit not in (quota.addrs, quota.covered or quota.addrs):
            source = f"rule {quota.rule}'s Addrs" if quota.rule else "hwcoll_addrs_per_job"
            raise SlingshotError(
                f"{record.name} has a quota of {record.limit}, not {source}={quota.addrs}",
                remedy=f"reload the daemon if slingshot.conf has changed; else {_DOCTOR}",
            )
        return held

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
            if task_url.is_astray(error.status):
                remedy = task_url.CHECK_PATH
            elif error.status and not request.members:
                remedy = (
                    "a real fabric manager may refuse made-up members: give --members and --vni"
                )
            raise SlingshotError(str(error), remedy=remedy) from None
        if not self._record().steps.get(self._step):
            detail = f"address {made.id} is not listed under step {self._step} of {self.name}"
            raise SlingshotError(
                detail, remedy="a step's release may not free it; see the fabric manager's log"
            )
        members = "the given" if request.members else "made-up"
        return f"the step took address {made.id}, for {members} members"

    def _check_step_released(self) -> str:
        """A step that took no address leaves no trace in the record, so the daemon is asked too."""
        assert self.job
        timeout = self._request.timeout
        self.job.end_step(self._launch_seconds)

        def accepted() -> bool:
            events = (e for doc in self._explain() for e in doc["events"])
            return any(event["step"] == self._step and event.get("released") for event in events)

        remedy = "read the daemon's log, under `serve --debug` if need be"
        if self._is_stocks:
            remedy = "Slurm's own plugin releases it: read the log of the first node's slurmd"
        elif not wait(accepted, timeout):
            detail = f"no daemon has had the step's release accepted within {timeout:g} s"
            raise SlingshotError(detail, remedy=remedy)
        # This raises if the record has gone, which would have freed the addresses too.
        if not wait(lambda: not self._record().steps.get(self._step), timeout):
            raise SlingshotError(
                f"{self.name} still lists addresses of the released step", remedy=remedy
            )
        how = "the fabric manager accepted the release"
        how = "the release is left to Slurm's own plugin" if self._is_stocks else how
        return f"{how}, and step {self._step} holds no address"

    def _check_job_released(self) -> str:
        assert self.job
        job, timeout = self.job, self._request.timeout
        with self._signals.held():
            job.cancel()
        # The record rightly stays while the nodes' epilogs run, up to the grace period.
        ending = {"COMPLETING", *HOLDING_STATES}
        wait(
            lambda: job.state()[0] not in ending,
            self._config.completing_grace + self._launch_seconds,
        )
        # A site without the epilog's hint relies on the sweep, and one may just have begun.
        ended, patience = time.monotonic(), 2 * self._period + timeout
        if not wait(lambda: not self._fabric.get(str(self.name)), patience):
            detail = f"{self.name} is still there {patience:g} s after the job's end"
            ours = f"{_DOCTOR}, and `slingshot-admin cleanup --dry-run`"
            stocks = "Slurm's own plugin deletes it: read slurmctld's log"
            raise SlingshotError(detail, remedy=stocks if self._is_stocks else ours)
        return f"{self.name} was gone {time.monotonic() - ended:.1f} s after the job's end"

    def _check_hint(self) -> Finding:
        return hint.check_hint(self._explain, self._reference.path, self._slurm.known_settings)

    def _explain(self) -> list[Document]:
        assert self.job
        return self._ask_daemons("explain", job=self.job.id)

    def _ask_daemons(self, op: str, **fields: object) -> list[Document]:
        answers = ask_all(self._client, op, **fields)
        if all(answer.error for answer in answers):
            raise TryAgain("; ".join(str(answer.error) for answer in answers))
        return [answer.document for answer in answers if not answer.error]
