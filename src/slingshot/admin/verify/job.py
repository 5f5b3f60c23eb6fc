"""The test's job and its steps."""

import os
import re
import select
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from slingshot.admin.verify.task import MARK, RELAUNCH, SCRIPT, Task, step_environment, tasks_in
from slingshot.errors import SlingshotError, SlurmError, TryAgain
from slingshot.model import Mode
from slingshot.slurm import hostlists
from slingshot.slurm.run import SQUEUE_JOBS, UNKNOWN_JOB, change_slurm, run_slurm, start_slurm
from slingshot.text import printable

# Even an idle cluster's scheduler needs a few seconds, however short --wait is.
SCHEDULER_SECONDS = 10
LATER = "try later, or give a longer --wait or another --partition"
_STEP_MANAGER_SECONDS = 10


class NoNodes(SlingshotError):
    """The test got no nodes in time, which is no fault of the installation."""


class StepFailed(SlingshotError):
    tasks: Sequence[Task] = ()  # those that reported all the same


class _UnknownToStepManager(StepFailed):
    """Under stepmgr, a job is RUNNING a moment before it can take a step."""


def wait(condition: Callable[[], bool], seconds: float, longest_pause: float = 2) -> bool:
    """Polls ever more slowly, and says whether it came true. Only the last try raises TryAgain."""
    deadline, pause = time.monotonic() + seconds, longest_pause / 40
    while (left := deadline - time.monotonic()) > 0:
        with suppress(TryAgain):
            if condition():
                return True
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, longest_pause)
    return condition()


def node_states(partition: str | None) -> Counter[str]:
    """How many nodes are in each state, in `partition` or else in the default one."""
    selection = f"--partition={partition}" if partition else "--all"  # sinfo refuses both at once
    listing = run_slurm("sinfo", "--noheader", "--local", "--Node", "--format=%N %P %T", selection)
    rows = [line.split() for line in listing.splitlines()]
    rows = [row for row in rows if len(row) == 3]
    default = [] if partition else [row for row in rows if row[1].endswith("*")]
    return Counter({node: state for node, _, state in default or rows}.values())


def count_idle(states: Counter[str]) -> int:
    # Powered down (~) or in the backfill scheduler's plans (-), a node can still be had.
    return sum(n for state, n in states.items() if state.rstrip("~-") in ("idle", "planned"))


def wait_for_idle_nodes(nodes: int, placement: Mapping[str, str], seconds: float) -> None:
    """So that the test preempts nobody. Which nodes meet a constraint is left to Slurm."""
    partition = placement.get("partition")
    where = f"partition {partition}" if partition else "the default partition"
    if "reservation" in placement:
        return  # its nodes never show as idle
    total = node_states(partition).total()
    if partition and not total:
        detail = f"{where} does not exist, or has no nodes"
        raise SlingshotError(detail, remedy="correct --partition; sinfo lists them")
    if total < nodes:
        detail = f"{where} has {total} node(s), and the test needs {nodes}"
        raise SlingshotError(detail, remedy="name a larger one with --partition; sinfo lists them")
    if not wait(lambda: count_idle(node_states(partition)) >= nodes, seconds):
        states = ", ".join(f"{n} {state}" for state, n in node_states(partition).most_common())
        raise NoNodes(
            f"{nodes} idle node(s) did not come free within {seconds:g} s: {where} has {states}",
            remedy=LATER,
        )


class Job:
    """A batch job that only holds nodes, so that it outlives its steps."""

    def __init__(
        self, nodes: int, arguments: Sequence[str], mode: Mode = Mode.REQUIRE, fewest: int = 0
    ) -> None:
        """`arguments` are for the tasks. With `fewest`, it may get fewer than `nodes`."""
        self.id: int | None = None
        self._nodes = nodes
        self._size = f"{fewest}-{nodes}" if fewest else str(nodes)
        self._arguments = arguments
        self._mode = mode
        self._name = f"{MARK}-{os.urandom(4).hex()}"
        self._may_exist = False
        self._srun: subprocess.Popen[bytes] | None = None

    def submit(
        self, placement: Mapping[str, str], shun: Collection[str], minutes: int, start_within: float
    ) -> None:
        """`placement` is sbatch's options, by their long names."""
        options = [f"--{key}={value}" for key, value in placement.items()]
        options += [
            "--parsable",
            f"--job-name={self._name}",
            f"--nodes={self._size}",
            "--ntasks-per-node=1",
            "--exclusive",
            "--no-requeue",
            f"--hwcoll={self._mode}",
            "--chdir=/",
            "--output=/dev/null",
            # Should we be killed outright, these two end the job, be it running or pending.
            f"--time={minutes}",
            f"--deadline=now+{round(start_within) + 60 * (minutes + 2)}",
            f"--wrap=exec sleep {60 * minutes}",
        ]
        with hostlists.host_file(shun) as file:
            self._may_exist = True  # even if sbatch's reply is lost
            answer = change_slurm("sbatch", *options, *[f"--exclude={file}"] * bool(shun))
        number = re.search(r"(?m)^([0-9]+)(;.*)?$", answer)
        if not number:
            raise SlingshotError(f'sbatch gave no job id: "{printable(answer)}"')
        self.id = int(number[1])

    def state(self) -> tuple[str, str]:
        """The job's state, and Slurm's reason for it."""
        state, _, reason = printable(self._ask("%T %r")).partition(" ")
        return state or "GONE", reason

    def nodes(self) -> list[str]:
        hostlist = self._ask("%N").strip()
        return hostlists.expand(hostlist) if hostlist else []

    def _ask(self, fields: str) -> str:
        argv = *SQUEUE_JOBS, f"--format={fields}", f"--jobs={self.id}"
        return run_slurm(*argv, empty_if=UNKNOWN_JOB)

    def wait_until_running(self, pending_seconds: float, configuring_seconds: float) -> None:
        wait(lambda: self.state()[0] != "PENDING", pending_seconds)
        wait(lambda: self.state()[0] != "CONFIGURING", configuring_seconds)
        state, reason = self.state()
        if state in ("PENDING", "CONFIGURING"):
            detail = f"job {self.id} did not start in time: it is {state} ({reason})"
            raise NoNodes(detail, remedy=LATER)
        if state != "RUNNING":
            raise SlingshotError(
                f"job {self.id} is {state} ({reason})", remedy="see the logs of Slurm's daemons"
            )

    def start_step(self, timeout: float) -> list[Task]:
        """Returns once every task has reported. They run on until `end_step`."""
        argv = *self._srun_on(self._nodes, "--kill-on-bad-exit=1"), SCRIPT, MARK, *self._arguments
        return self._start(argv, self._nodes, subprocess.PIPE, timeout)

    def start_step_from(self, node: str, timeout: float) -> list[Task]:
        """The same, but its srun runs on that node, as a batch script's does. It probes nothing."""
        outer = *self._srun_on(1, f"--nodelist={node}", mode=Mode.OFF), RELAUNCH, "sh"
        argv = *outer, *self._srun_on(self._nodes, "--kill-on-bad-exit=1"), SCRIPT, MARK
        return self._start(argv, self._nodes, subprocess.PIPE, timeout)

    def run_step(self, nodes: Sequence[str], timeout: float) -> Sequence[Task]:
        """A step on some of the job's nodes, whose tasks report and exit."""
        srun = self._srun_on(len(nodes), "--kill-on-bad-exit=0", f"--nodelist={','.join(nodes)}")
        try:
            argv = *srun, SCRIPT, MARK, *self._arguments
            return self._start(argv, len(nodes), subprocess.DEVNULL, timeout)
        finally:
            self._end_srun()

    def _srun_on(self, nodes: int, *options: str, mode: Mode | None = None) -> tuple[str, ...]:
        """A script and its arguments are to follow."""
        size = f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"
        rest = f"--hwcoll={mode or self._mode}", "--overlap", "--mpi=none", "--chdir=/"
        return "srun", f"--jobid={self.id}", *size, *options, *rest, "/bin/sh", "-c"

    def _start(self, argv: Sequence[str], nodes: int, stdin: int, timeout: float) -> list[Task]:
        deadline = time.monotonic() + min(timeout, _STEP_MANAGER_SECONDS)
        while True:
            self._srun = start_slurm(
                argv, acts=True, stdin=stdin, stderr=subprocess.STDOUT, extra=step_environment()
            )
            try:
                return _read_reports(self._srun, nodes, timeout)
            except _UnknownToStepManager:
                if time.monotonic() > deadline:
                    raise
                self._srun.communicate()
                time.sleep(0.2)

    def end_step(self, timeout: float) -> None:
        assert self._srun
        try:
            words = self._srun.communicate(timeout=timeout)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise SlingshotError(f"the step did not end within {timeout:g} s") from None
        if self._srun.returncode:
            raise SlingshotError(f"srun exited with {self._srun.returncode}: {printable(words)}")

    def cancel(self) -> None:
        """Does nothing the second time, unless the first failed."""
        try:
            if self._may_exist:
                by_name = f"--name={self._name}", f"--user={os.geteuid()}"
                change_slurm("scancel", "--quiet", *([str(self.id)] if self.id else by_name))
                self._may_exist = False
        except SlingshotError as error:
            raise SlurmError(
                f"cannot cancel job {self.id or self._name}, so its time limit will end it: {error}"
            ) from None
        finally:
            self._end_srun()

    def _end_srun(self) -> None:
        if self._srun and self._srun.poll() is None:
            with suppress(SlingshotError):
                self.end_step(timeout=5)
            self._srun.kill()
            self._srun.wait()


def _read_reports(srun: subprocess.Popen[bytes], tasks: int, timeout: float) -> list[Task]:
    assert srun.stdout
    deadline, output = time.monotonic() + timeout, b""
    while output.count(f"{MARK}\t".encode(), 0, output.rfind(b"\n") + 1) < tasks:
        ready = select.select([srun.stdout], [], [], max(0, deadline - time.monotonic()))[0]
        if not ready or not (more := os.read(srun.stdout.fileno(), 65536)):
            what = "failed" if ready else f"did not start all tasks within {timeout:g} s"
            raise _step_failure(what, output.decode(errors="replace"))
        output += more
    return tasks_in(output.decode(errors="replace"))


def _step_failure(what: str, output: str) -> StepFailed:
    said = dict.fromkeys(line for line in output.splitlines() if MARK not in line)
    words = " ".join([line for line in said if "slingshot:" in line] or said)
    kind = _UnknownToStepManager if "Invalid job id" in words else StepFailed
    error = kind(f"srun {what}: {printable(words, 700) or 'it said nothing'}")
    error.tasks = tasks_in(output)
    return error
