"""Finds evidence that a step is over. Not being listed is evidence only if it would have been.

Under stepmgr a job's steps live in a slurmstepd, not in slurmctld. squeue does not list them.
`scontrol show step` asks that step manager, but not while the job is suspended, and it keeps
quiet if the step manager does not answer.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from slingshot.errors import SlurmError
from slingshot.logs import log
from slingshot.model import Job
from slingshot.slurm.run import describe_job, run_slurm, unreadable

_PARALLEL_QUERIES = 4
_STEP_ROW = re.compile(r"([0-9]+)\|[^.|]+\.(?:([0-9]+)|[A-Za-z]+)(?:\+[0-9]+)?")


def ended_steps(steps: Mapping[int, set[int]], jobs: Mapping[int, Job]) -> dict[int, set[int]]:
    # One listing clears nearly every step, so that few jobs need queries of their own.
    listed = _controller_steps()
    suspects = {
        job: missing
        for job, numbers in steps.items()
        if (missing := numbers.difference(*(listed[part.id] for part in jobs[job])))
    }

    def confirm(job: int) -> set[int]:
        try:
            live = _live_steps(job, jobs[job])
        except SlurmError as error:
            log.debug("no evidence about the steps of job %d: %s", job, error)
            return set()
        return set() if live is None else suspects[job] - live

    with ThreadPoolExecutor(_PARALLEL_QUERIES) as pool:
        return dict(zip(suspects, pool.map(confirm, suspects), strict=True))


def _controller_steps(*selection: str) -> defaultdict[int, set[int]]:
    argv = "squeue", "--noheader", "--all", "--local", "--steps", "--Format=JobID:|,StepID:"
    steps = defaultdict[int, set[int]](set)
    for line in run_slurm(*argv, *selection).splitlines():
        row = _STEP_ROW.fullmatch(line)
        if not row:
            raise unreadable("squeue", line)
        if row[2]:
            steps[int(row[1])].add(int(row[2]))
    return steps


def _live_steps(job: int, parts: Job) -> set[int] | None:
    """Every live step of the job, or None if some could be hidden."""
    before = describe_job(job)
    if "StepMgrEnabled=Yes" not in before:
        listed = _controller_steps("--jobs=" + ",".join(str(part.id) for part in parts))
        return set[int]().union(*(listed[part.id] for part in parts))
    continuity = _continuity(before)
    if len(parts) > 1 or {word for word in continuity if "State" in word} != {"JobState=RUNNING"}:
        return None
    live = _step_manager_steps(job, before)
    return live if _continuity(describe_job(job)) == continuity else None


def _continuity(description: str) -> list[str]:
    """The facts that change if the job is suspended or requeued, however briefly."""
    return re.findall(r"\b(?:JobState|Restarts|SuspendTime|SecsPreSuspend)=\S+", description)


def _step_manager_steps(job: int, description: str) -> set[int] | None:
    element = re.match(r"JobId=\d+ (?:SLUID=\S+ )?ArrayJobId=(\d+) ArrayTaskId=(\d+) ", description)
    label = f"{element[1]}_{element[2]}" if element else str(job)
    text = run_slurm("scontrol", "--oneliner", "--all", "--local", "show", "step", str(job))
    numbers = re.findall(rf"(?m)^StepId={label}\.([0-9]+)\b", text)
    # slurmctld lists batch and extern itself. Only a numbered step shows that the manager spoke.
    return set(map(int, numbers)) or None
