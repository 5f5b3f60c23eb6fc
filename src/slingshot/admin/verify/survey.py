"""Runs a task on each of many nodes, one job at a time, with no collectives and so no quota.

Only idle nodes are taken, so that nobody is preempted or disturbed and no node is powered up.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from slingshot.admin.verify.job import SCHEDULER_SECONDS, Job, NoNodes, StepFailed, wait
from slingshot.admin.verify.signals import Signals
from slingshot.admin.verify.task import Task
from slingshot.errors import SlingshotError, SlurmError, UsageError
from slingshot.model import Mode
from slingshot.slurm import hostlists
from slingshot.slurm.nodes import Node, list_nodes, open_partitions, state_name
from slingshot.slurm.run import PluginNotLoaded, Rejected, run_slurm
from slingshot.text import printable

# A job waits for its slowest node, and holds the others meanwhile.
NODES_PER_JOB = 512
_LAUNCHES_PER_JOB = 3  # in launch time-outs, for finding the nodes that make a step fail
_MAX_SPLITS = 100  # of jobs that died. Each broken node takes up to nine
_BUSY_SCHEDULER_SECONDS = 60
_LONGEST_PAUSE = 15  # a listing of thousands of nodes is work for slurmctld
_IDLE = frozenset({"IDLE", "PLANNED", "CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"})
_BUSY = frozenset({"ALLOCATED", "MIXED", "COMPLETING"})
_RESERVED = frozenset({"RESERVED", "MAINTENANCE"})


class Survey:
    """`hostlist` is None for all nodes. `placement` is sbatch's options, by their long names."""

    def __init__(self, hostlist: str | None, placement: Mapping[str, str]) -> None:
        self.tasks: dict[str, Task] = {}
        self.job: Job | None = None  # the caller must cancel it, if `run` raises
        self.nodes = list_nodes()
        self.partitions = open_partitions()
        self._placement = dict(placement)
        self._silent: dict[str, str] = {}  # why a node that we were given ran no task
        self._refused = defaultdict[str, dict[str, str]](dict)  # by node and partition
        self._halves: list[set[str]] = []  # the nodes of jobs that died, to be tried apart
        self._usable_states = _IDLE
        self._reachable = set(self.nodes)
        if partition := self._placement.pop("partition", None):
            self._keep_to_partitions(partition)
        if reservation := placement.get("reservation"):
            self._usable_states |= _RESERVED
            self._reachable &= _reserved_nodes(reservation)
        self.needs_all = hostlist is not None  # so that a node that stays unchecked is a failure
        self.wanted = self._reachable if hostlist is None else set(hostlists.expand(hostlist))
        if unknown := self.wanted - self.nodes.keys():
            names = printable(hostlists.fold(unknown))
            raise UsageError(f"Slurm has no node {names}", remedy="correct --nodelist")

    def run(
        self,
        arguments: Sequence[str],
        signals: Signals,
        wait_seconds: float,
        launch_seconds: float,
        progress: Callable[[int, int, str], None],
    ) -> None:
        """`arguments` are for the tasks. Busy nodes are waited for, up to `wait_seconds`."""
        self._arguments, self._signals, self._launch_seconds = arguments, signals, launch_seconds
        deadline = time.monotonic() + wait_seconds
        least = max(min(wait_seconds, _BUSY_SCHEDULER_SECONDS), SCHEDULER_SECONDS)

        def visit_idle_nodes() -> bool:
            self._cancel()  # the last round's, if Slurm then failed to answer
            # Those that come free meanwhile wait for the next round, so that a round ends.
            self.nodes |= list_nodes()
            idle = {name for name in self._left() if self._is_idle(self.nodes[name])}
            while batch := self._next_batch(idle):
                progress(len(self.tasks), len(self.wanted), "checking nodes")
                self._visit(*batch, patience=max(deadline - time.monotonic(), least))
                self.nodes |= list_nodes()
            progress(len(self.tasks), len(self.wanted), "waiting for busy nodes")
            return time.monotonic() >= deadline or not any(
                self._may_come_free(self.nodes[name]) for name in self._left()
            )

        wait(visit_idle_nodes, wait_seconds, _LONGEST_PAUSE)

    def unchecked(self) -> dict[str, list[str]]:
        """The nodes that ran no task, by the reason."""
        reasons = defaultdict[str, list[str]](list)
        for name in self.wanted - self.tasks.keys():
            reasons[self._why_unchecked(self.nodes[name])].append(name)
        return dict(sorted(reasons.items()))

    def may_use(self, name: str, partition: str) -> bool:
        """For a further job. The nodes of our last one may still be completing."""
        node = self.nodes[name]
        is_free = self._is_idle(node) or "COMPLETING" in node.states
        return is_free and partition in self._untried_partitions(node)

    def _keep_to_partitions(self, given: str) -> None:
        names = given.split(",")
        self._reachable = {n.name for n in self.nodes.values() if n.partitions.intersection(names)}
        self.partitions = {name: most for name, most in self.partitions.items() if name in names}
        if not self._reachable:
            problem = f"partition {printable(given)} does not exist, or has no nodes"
            raise UsageError(problem, remedy="correct --partition; sinfo lists them")

    def _left(self) -> set[str]:
        return (self.wanted & self._reachable) - self.tasks.keys() - self._silent.keys()

    def _is_idle(self, node: Node) -> bool:
        return self._usable_states.issuperset(node.states)

    def _untried_partitions(self, node: Node) -> set[str]:
        return (self.partitions.keys() & node.partitions) - self._refused[node.name].keys()

    def _may_come_free(self, node: Node) -> bool:
        in_service = (self._usable_states | _BUSY).issuperset(node.states)
        return in_service and bool(self._untried_partitions(node))

    def _next_batch(self, among: set[str]) -> tuple[str, list[str]] | None:
        for group in *reversed(self._halves), among:
            if batch := self._batch_from(group & among):
                return batch
        return None

    def _batch_from(self, among: set[str]) -> tuple[str, list[str]] | None:
        nodes = [self.nodes[name] for name in sorted(among & self._left())]
        idle = [(n.name, self._untried_partitions(n)) for n in nodes if self._is_idle(n)]
        for partition, most in self.partitions.items():
            if names := [name for name, untried in idle if partition in untried]:
                return partition, names[: min(most or NODES_PER_JOB, NODES_PER_JOB)]
        return None

    def _visit(self, partition: str, names: list[str], patience: float) -> None:
        # The job takes whichever of them Slurm can give, as other jobs may get some first.
        self.job = job = Job(len(names), self._arguments, Mode.OFF, fewest=1)
        minutes = 1 + math.ceil((_LAUNCHES_PER_JOB + 1) * self._launch_seconds / 60)
        placement = self._placement | {"partition": partition}
        try:
            with self._signals.held():
                job.submit(placement, self.nodes.keys() - set(names), minutes, patience)
            job.wait_until_running(patience, self._launch_seconds)
            self._run_tasks(job, sorted(set(job.nodes()) & set(names)) or names)
        except (PluginNotLoaded, SlurmError):
            raise
        except (Rejected, NoNodes) as error:
            self.nodes |= list_nodes()
            for name in names:
                if isinstance(error, Rejected) or self._is_idle(self.nodes[name]):
                    self._refused[name][partition] = f"in partition {partition}, {error.problem}"
        except SlingshotError as error:
            # Any one node can end the job, through its batch script or its prolog.
            if len(names) > 1 and len(self._halves) < 2 * _MAX_SPLITS:
                self._halves += set(names[::2]), set(names[1::2])
            else:
                self._silent |= dict.fromkeys(names, error.problem)
        self._cancel()

    def _cancel(self) -> None:
        if self.job:
            with self._signals.held():
                self.job.cancel()

    def _run_tasks(self, job: Job, names: list[str]) -> None:
        """One node can make a whole step fail, so those that stay silent are tried in halves."""
        deadline = time.monotonic() + _LAUNCHES_PER_JOB * self._launch_seconds
        groups = [names]
        while groups and (left := deadline - time.monotonic()) > 0:
            group = groups.pop()
            try:
                heard, why = job.run_step(group, min(left, self._launch_seconds)), "it was silent"
            except StepFailed as error:
                heard, why = error.tasks, error.problem
                job.wait_until_running(0, 0)
            self.tasks |= {task.node: task for task in heard}
            silent = [name for name in group if name not in self.tasks]
            if len(group) == 1 or time.monotonic() >= deadline:
                self._silent |= dict.fromkeys(silent, why)
            else:
                groups += filter(None, [silent[::2], silent[1::2]])
        late = (name for group in groups for name in group)
        self._silent |= dict.fromkeys(late, "time ran out, as steps on other nodes failed")

    def _why_unchecked(self, node: Node) -> str:
        if why := self._silent.get(node.name):
            return why
        if node.name not in self._reachable:
            return "outside the partition or reservation"
        if not self._is_idle(node):
            state = state_name(node.states)
            return "+".join(node.states).lower() if state == "idle" else state.replace("_", " ")
        if refusals := self._refused[node.name]:
            return next(iter(refusals.values()))
        return (
            "came free too late" if self._untried_partitions(node) else "in no partition that is up"
        )


def _reserved_nodes(reservation: str) -> set[str]:
    for line in run_slurm("scontrol", "--oneliner", "show", "reservations").splitlines():
        if found := re.match(rf"ReservationName={re.escape(reservation)} .*? Nodes=(\w\S*)", line):
            return set(hostlists.expand(found[1]))
    problem = f"reservation {printable(reservation)} does not exist, or has no nodes"
    raise UsageError(problem, remedy="correct --reservation; `sinfo -T` lists them")
