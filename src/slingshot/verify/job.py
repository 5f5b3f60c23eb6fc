"""The test's job and its one step. The nodes need a POSIX shell and coreutils, nothing more."""

import os
import re
import select
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from slingshot.errors import SlingshotError, SlurmError
from slingshot.logs import printable
from slingshot.model import VARIABLES
from slingshot.slurm.run import (
    SQUEUE_JOBS,
    TIMEOUT_SECONDS,
    UNKNOWN_JOB,
    clean_environment,
    run_slurm,
)

TOKEN = "FI_CXI_COLL_MCAST_TOKEN"
CACERT = "FI_CXI_COLL_FABRIC_MGR_CACERT"

_REPORTED = (*VARIABLES, CACERT)
_STEP_MANAGER_SECONDS = 10
_MARK = "slingshot-verify"
_FORMAT = r"\t%s" * (3 + len(_REPORTED)) + r"\n"
_VALUES = " ".join(f'"${name}"' for name in _REPORTED)
# Prints one line, with the token's digest in its place, and then lasts until stdin closes.
# printf is built into the shell, so the token is on no command line.
_TASK = f"""
PATH=/usr/bin:/bin:$PATH
[ -z "${TOKEN}" ] || {TOKEN}=$(printf %s "${TOKEN}" | sha256sum | cut -c1-64)
case ${CACERT} in /*) [ -r "${CACERT}" ] || unreadable=yes;; esac
printf '{_MARK}{_FORMAT}' "$SLURMD_NODENAME" "$SLURM_STEP_ID" "$unreadable" {_VALUES}
exec cat >/dev/null
"""


class Task(NamedTuple):
    node: str
    step: str
    cacert_unreadable: bool
    variables: dict[str, str]  # "" for one that is not set; the token's SHA-256 for the token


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


class Job:
    """A batch job that only holds nodes, so that it outlives its step."""

    def __init__(self, nodes: int) -> None:
        self.id: int | None = None
        self._nodes = nodes
        self._name = f"{_MARK}-{os.urandom(4).hex()}"
        self._may_exist = False
        self._srun: subprocess.Popen[bytes] | None = None

    def submit(self, options: Sequence[str], minutes: int, start_within: float) -> None:
        self._may_exist = True  # even if sbatch's reply is lost
        answer = _run(
            "sbatch",
            "--parsable",
            f"--job-name={self._name}",
            f"--nodes={self._nodes}",
            "--ntasks-per-node=1",
            "--exclusive",
            "--no-requeue",
            "--hwcoll=require",
            "--chdir=/",
            "--output=/dev/null",
            # Should we be killed outright, these two end the job, be it running or pending.
            f"--time={minutes}",
            f"--deadline=now+{round(start_within) + 60 * (minutes + 2)}",
            f"--wrap=exec sleep {60 * minutes}",
            *options,
        )
        number = re.search(r"(?m)^([0-9]+)(;.*)?$", answer)
        if not number:
            raise SlingshotError(f'sbatch gave no job id: "{printable(answer)}"')
        self.id = int(number[1])

    def state(self) -> tuple[str, str]:
        """The job's state, and Slurm's reason for it."""
        argv = *SQUEUE_JOBS, "--format=%T %r"
        row = run_slurm(*argv, f"--jobs={self.id}", empty_if=UNKNOWN_JOB)
        state, _, reason = printable(row).partition(" ")
        return state or "GONE", reason

    def start_step(self, timeout: float) -> list[Task]:
        """Returns once every task has reported. They run on until `end_step`."""
        deadline = time.monotonic() + min(timeout, _STEP_MANAGER_SECONDS)
        while True:
            try:
                return self._launch(timeout)
            except SlingshotError as error:
                # Under stepmgr a job is RUNNING a moment before it can take a step.
                if "Invalid job id" not in str(error) or time.monotonic() > deadline:
                    raise
                assert self._srun
                self._srun.communicate()
                time.sleep(0.2)

    def _launch(self, timeout: float) -> list[Task]:
        size = f"--nodes={self._nodes}", f"--ntasks={self._nodes}", "--ntasks-per-node=1"
        options = "--hwcoll=require", "--mpi=none", "--kill-on-bad-exit=1", "--chdir=/"
        self._srun = srun = subprocess.Popen(
            ["srun", f"--jobid={self.id}", *size, *options, "/bin/sh", "-c", _TASK],
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert srun.stdout
        deadline, output, mark = time.monotonic() + timeout, b"", f"{_MARK}\t"
        while output.count(mark.encode(), 0, output.rfind(b"\n") + 1) < self._nodes:
            ready = select.select([srun.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            if not ready or not (more := os.read(srun.stdout.fileno(), 65536)):
                lines = output.decode(errors="replace").splitlines()
                said = [line for line in lines if mark not in line]
                words = " ".join([line for line in said if "slingshot:" in line] or said)
                what = "failed" if ready else f"did not start all tasks within {timeout:g} s"
                raise SlingshotError(f"srun {what}: {printable(words, 700) or 'it said nothing'}")
            output += more
        lines = output.decode(errors="replace").splitlines()
        return [_task(line.partition(mark)[2]) for line in lines if mark in line]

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
                _run("scancel", "--quiet", *([str(self.id)] if self.id else by_name))
                self._may_exist = False
        except SlingshotError as error:
            raise SlurmError(
                f"cannot cancel job {self.id or self._name}, so its time limit will end it: {error}"
            ) from None
        finally:
            if self._srun and self._srun.poll() is None:
                with suppress(SlingshotError):
                    self.end_step(timeout=5)
                self._srun.kill()
                self._srun.wait()


def _task(line: str) -> Task:
    fields = line.split("\t")
    if len(fields) != 3 + len(_REPORTED):
        raise SlingshotError("a task's report is garbled")
    node, step, unreadable, *values = fields
    return Task(node, step, bool(unreadable), dict(zip(_REPORTED, values, strict=True)))


def _environment() -> dict[str, str]:
    # More could bend the test: SLURM_JOB_ID, SBATCH_PARTITION, an enclosing step's FI_CXI_*.
    return clean_environment("HOME", "USER")


def _run(*argv: str) -> str:
    """Unlike `run_slurm`, this is out of Ctrl-C's reach, and goes by the exit status alone."""
    try:
        result = subprocess.run(
            argv,
            env=_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{argv[0]} gave no answer in {TIMEOUT_SECONDS} s") from None
    if result.returncode:
        raise SlingshotError(f"{argv[0]} failed: {printable(result.stderr, 700)}")
    return result.stdout
