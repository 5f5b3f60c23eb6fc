"""Finds steps that are large enough for collectives. It may miss some, so it decides no grant."""

import re

from slingshot.slurm.framing import scontrol_show
from slingshot.slurm.listing import unsigned
from slingshot.slurm.node_counts import NODE_COUNT, node_count
from slingshot.slurm.run import run_slurm

# No field can hold a user's text, so a row is a line.
_RUNNING = "--states=RUNNING", "--Format=JobID:|,UserID:|,NumNodes:"
_ROW = re.compile(r"(?m)^(-?[0-9]{1,10})\|(-?[0-9]{1,10})\|([0-9]{1,10})$")


def running_jobs(min_nodes: int) -> dict[int, int]:
    """The owner of each running job that has so many nodes. Raises SlurmError."""
    rows = _ROW.findall(run_slurm("squeue", "--noheader", "--all", "--local", *_RUNNING))
    return {unsigned(job): unsigned(uid) for job, uid, n in rows if node_count(n) >= min_nodes}


def latest_start(job: int, min_nodes: int) -> int:
    """When the job's newest live step of so many nodes began, or 0. Raises SlurmError."""
    return max((start for _, start, nodes in sized_steps(job) if nodes >= min_nodes), default=0)


def sized_steps(job: int) -> list[tuple[int, int, int]]:
    """The number, start and size of each of the job's live steps. Raises SlurmError."""
    # Unlike squeue, scontrol also lists the steps of a job that has a step manager.
    text, mark = scontrol_show("step", job)
    # Only a numbered step is srun's. Its size is printed before its name, which is a user's text.
    step = (
        rf"(?m)^StepId=[0-9_+]+\.([0-9]+)\S* .*?StartTime=([0-9]+){mark} .*? Nodes=({NODE_COUNT}) "
    )
    return [(int(number), int(start), node_count(n)) for number, start, n in re.findall(step, text)]
