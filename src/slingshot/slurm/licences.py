"""Reads licence names and requests as slurmctld does."""

import re
from collections import Counter

from slingshot.model import LICENCE, PENDING_STATES
from slingshot.slurm.run import run_slurm

# slurmctld reads a count with strtol, which takes leading white space, a sign and zeros.
_ENTRY = re.compile(r"([^:=]*)(?:[:=]\s*([+-]?)0*([0-9]{1,19}))?", re.ASCII)


def is_our_licence(name: str) -> bool:
    """A licence that is kept in slurmdbd is called NAME@SERVER."""
    return name.partition("@")[0] == LICENCE


def licences_held(
    requested: str, allocated: str | None = None, state: str = "", restarts: int = 0
) -> int:
    """How many of our licences Slurm gives the job. `allocated` is LicensesAlloc, new in 25.05."""
    if LICENCE not in requested:
        return 0  # 25.05 does not clear LicensesAlloc when a job drops its licences
    # A job gets only one of "a|b", and 25.05 to 25.11.6 may start a requeued job with none.
    # LicensesAlloc is no guide otherwise: it is empty while the job is pending, and if the job was
    # started before an upgrade to 25.05.
    is_rerun = allocated is not None and restarts and state not in PENDING_STATES
    return count_by_name((allocated or "") if is_rerun or "|" in requested else requested).total()


def count_by_name(given: str) -> Counter[str]:
    """Our licences in a list such as "cad,hwcoll:2"."""
    counts = Counter[str]()
    for text in re.split(r"[,;]", given):
        if (entry := _ENTRY.fullmatch(text)) and is_our_licence(entry[1]):
            count = int(entry[2] + entry[3]) if entry[3] else 1
            counts[entry[1]] += max(count, -(2**63))
    # Counts are cut to 32 bits, so hwcoll:4294967296 takes none.
    return +Counter({name: count % 2**32 for name, count in counts.items()})


def licence_totals() -> Counter[str]:
    """How many the cluster has of each of our licences."""
    listing = run_slurm("scontrol", "--oneliner", "show", "licenses")
    totals = re.findall(r"(?m)^LicenseName=(\S+) Total=([0-9]+)", listing)
    return +Counter({name: int(total) for name, total in totals if is_our_licence(name)})
