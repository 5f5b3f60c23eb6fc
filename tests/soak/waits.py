"""Judges the `require` steps that could wait, from what the soak itself did and saw."""

from collections import Counter
from typing import NamedTuple

from tests.soak.refusals import Refusal, excuse_for
from tests.support.srun import MIN_REQUEST_SECONDS

# Far more than the line and the client pause for. A stall of the machine ends a calm.
CALM_SECONDS = 15


class Launch(NamedTuple):
    name: str
    step: int
    began: float
    ended: float
    seconds: float  # that it could wait
    cause: str = ""  # the first that it waited for
    refusal: Refusal | None = None


def judge_waits(launches, spells, requests):
    """Returns counts of how the waits ended, and the cases of each kind of fault."""
    tally, failed, kept = Counter(), [], []
    for launch in launches:
        which = f"step {launch.step} of {launch.name}"
        tally["steps that could wait"] += 1
        if not launch.refusal:
            tally.update([f"waits that outlasted {launch.cause}"] if launch.cause else [])
        elif excuse := _excuse_for_failure(launch, spells, requests):
            tally[f"waits in vain because {excuse}"] += 1
        else:
            failed.append(f"{which} ({launch.refusal.reason})")
        if (calm := _longest_calm(launch, spells)) > CALM_SECONDS:
            kept.append(f"{which} (for {calm:.0f} s, after {launch.cause})")
    return tally, {"steps that failed though they could wait": failed, "steps kept waiting": kept}


def _excuse_for_failure(launch, spells, requests):
    """Only what went on after the wait's end counts, or else what waiting cannot mend."""
    refusal, ends = launch.refusal, launch.began + launch.seconds - MIN_REQUEST_SECONDS
    if refusal.code == "namesake":
        return excuse_for(refusal, spells, requests)
    return launch.ended >= ends and excuse_for(refusal._replace(asked_at=ends), spells, requests)


def _longest_calm(launch, spells):
    """The last try would hide a line that serves nobody."""
    longest, since = 0, launch.began
    if launch.ended - since > CALM_SECONDS:
        for spell in sorted(spells, key=lambda spell: spell.began):
            longest = max(longest, min(spell.began, launch.ended) - since)
            since = max(since, spell.ended)
    return max(longest, launch.ended - since)
