"""Finds evidence that a step is over. Not being listed is evidence only if it would have been.

Under stepmgr a job's steps live in a slurmstepd, not in slurmctld. squeue does not list them.
`scontrol show step` asks that step manager, but not while the job is suspended, and it keeps
quiet if the step manager does not answer.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from slingshot.concurrency.fan_out import fan_out
from slingshot.concurrency.runtime import Runtime
from slingshot.errors import SlurmError
from slingshot.logs import log
from slingshot.model import Component, Job
from slingshot.slurm.framing import scontrol_show
from slingshot.slurm.job_details import describe_job
from slingshot.slurm.listing import unsigned
from slingshot.slurm.run import job_selection, output_lines, run_slurm, unreadable

_PARALLEL_QUERIES = 4
# Neither field can hold a user's text, so a row is a line.
_SQUEUE_STEPS = "squeue", "--noheader", "--all", "--local", "--steps", "--Format=JobID:|,StepID:"
_STEP_ROW = re.compile(r"(-?[0-9]{1,10})\|[^.|]+\.(?:([0-9]{1,10})|[A-Za-z]+)(?:\+[0-9]+)?")
_JOB_OF_ROW = re.compile(r"(-?[0-9]{1,10})\|")


def ended_steps(
    steps: Mapping[int, set[int]], jobs: Mapping[int, Job], runtime: Runtime
) -> dict[int, set[int]]:
    # One listing clears nearly every step, so that few jobs need queries of their own.
    only = [part.id for job in steps for part in jobs[job].parts] if len(steps) == 1 else []
    listed, _ = _controller_steps(only)
    suspects = {
        job: missing
        for job, numbers in steps.items()
        if (missing := numbers.difference(*(listed[part.id] for part in jobs[job].parts)))
    }

    def confirm(job: int) -> set[int]:
        try:
            live = live_steps(job, jobs[job].parts)
        except SlurmError as error:
            log.debug("cannot tell which steps of job %d have ended: %s", job, error)
            return set()
        return set() if live is None else suspects[job] - live

    return fan_out(confirm, suspects, _PARALLEL_QUERIES, runtime=runtime)


def _controller_steps(ids: Collection[int] = ()) -> tuple[defaultdict[int, set[int]], list[str]]:
    """The step numbers by job, and the rows that could not be read."""
    steps, bad_rows = defaultdict[int, set[int]](set), []
    for line in output_lines(run_slurm(*_SQUEUE_STEPS, *job_selection(ids))):
        if not (row := _STEP_ROW.fullmatch(line)):
            bad_rows.append(line)
        elif row[2]:
            steps[unsigned(row[1])].add(int(row[2]))
    return steps, bad_rows


def live_steps(job: int, parts: Sequence[Component]) -> set[int] | None:
    """Every live step of the job, or None if some could be hidden."""
    before = describe_job(job)
    ids = {part.id for part in parts}
    if parts[0].heterogeneous and before.records != len(ids):
        return None  # a component's row was unreadable, so we do not know its id
    if not before.stepmgr:
        listed, bad_rows = _controller_steps(ids)
        for line in bad_rows:
            if not (row := _JOB_OF_ROW.match(line)) or unsigned(row[1]) in ids:
                raise unreadable("squeue", line)
        return set[int]().union(*(listed[part] for part in ids))
    if len(parts) > 1 or before.state != "RUNNING":
        return None
    live = _step_manager_steps(job, before.label)
    return live if describe_job(job).continuity == before.continuity else None


def _step_manager_steps(job: int, label: str) -> set[int] | None:
    text, mark = scontrol_show("step", job)
    # A step's start is printed before its name. One that has not started holds no addresses.
    started = f"StartTime=[0-9]+{mark}"
    steps = re.findall(rf"(?m)^StepId=([0-9_+]+)\.(\w+)\S* .*?{started}", text)
    if len(steps) != len(re.findall(started, text)):
        raise unreadable("scontrol", text)
    # slurmctld lists batch and extern itself. Only a numbered step shows that the manager spoke.
    return {int(step) for owner, step in steps if owner == label and step.isdecimal()} or None
