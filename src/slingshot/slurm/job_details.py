"""What only `scontrol show job` tells: suspension, and whether a step manager has the steps.

Each fact is found by its place beside a marked time, never by its name alone: a job's name,
comment or folder may hold the same words.
"""

import re
from typing import NamedTuple

from slingshot.slurm.framing import scontrol_show
from slingshot.slurm.run import unreadable

_STEPMGR = "StepMgrEnabled=Yes"
# From LastSchedEval to NumNodes, the record of a job without that flag. No value is free text.
_NO_STEPMGR = (
    r"(?: +(?:Scheduler|Partition|AllocNode:Sid|(?:Req|Exc|Sched)?NodeList|BatchHost)=\S*)+"
    r" +NumNodes="
)


class JobDetails(NamedTuple):
    label: str  # as in the ids of its steps: 47, or 44_3 for an element of an array
    state: str
    restarts: str
    suspend_time: int | None  # when it was last suspended or resumed
    seconds_before_suspend: int
    stepmgr: bool  # true in case of doubt
    records: int  # its own, and those of its other components or of the rest of its array
    start_time: int | None = None
    was_resized: bool = False

    @property
    def continuity(self) -> tuple[object, ...]:
        """The facts that change if the job is suspended or requeued, however briefly."""
        return self.state, self.restarts, self.suspend_time, self.seconds_before_suspend


def describe_job(job: int) -> JobDetails:
    """Raises SlurmError."""
    text, mark = scontrol_show("job", job)
    # The job that was asked for comes first. Its name follows its ids, and precedes its state.
    head, *tails = re.split(f" SubmitTime=[0-9]+{mark}", text)
    ids = re.match(rf"JobId={job} (?:SLUID=\S+ )?(?:ArrayJobId=(\d+) ArrayTaskId=(\d+) )?", head)
    states, restarts = (re.findall(rf" {key}=(\S+)", head) for key in ("JobState", "Restarts"))
    if not (ids and tails and states and restarts):
        raise unreadable("scontrol", text)
    suspended = re.search(f" SuspendTime=([0-9]+){mark} SecsPreSuspend=(-?[0-9]+)", tails[0])
    started = re.search(f" StartTime=([0-9]+){mark}", tails[0])
    return JobDetails(
        label=f"{ids[1]}_{ids[2]}" if ids[1] else str(job),
        state=states[-1],
        restarts=restarts[-1],
        suspend_time=int(suspended[1]) if suspended else None,
        seconds_before_suspend=int(suspended[2]) if suspended else 0,
        stepmgr=any(
            _STEPMGR in tail and not re.search(f" LastSchedEval=[0-9]+{mark}{_NO_STEPMGR}", tail)
            for tail in tails
        ),
        records=len(tails),
        start_time=int(started[1]) if started else None,
        was_resized=bool(re.search(f" ResizeTime=[0-9]+{mark}", tails[0])),
    )
