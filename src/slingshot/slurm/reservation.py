"""Keeps licensed jobs pending during a pause, by reserving every `hwcoll` licence."""

import re
from collections import Counter
from typing import NamedTuple

from slingshot.slurm.licences import count_by_name, licence_totals
from slingshot.slurm.run import Rejected, change_slurm, run_slurm

NAME = "slingshot-pause"


class Reservations(NamedTuple):
    """Each counter holds our licences only, by name."""

    totals: Counter[str]
    ours: Counter[str] | None  # None if there is no reservation of ours
    others: dict[str, Counter[str]]  # by reservation

    @property
    def wanted(self) -> Counter[str]:
        """Slurm lets no licence be in two reservations, even if one lies in the future."""
        return self.totals - sum(self.others.values(), Counter())


def read_reservations() -> Reservations:
    listing = run_slurm("scontrol", "--oneliner", "show", "reservations")
    rows = re.findall(r"(?m)^ReservationName=(.*?) StartTime=.*? Licenses=(\S*)", listing)
    others = {name: count_by_name(licences) for name, licences in rows}
    ours = others.pop(NAME, None)
    return Reservations(licence_totals(), ours, {name: n for name, n in others.items() if n})


def reserve_licences(found: Reservations) -> None:
    """Running jobs keep theirs. Raises Rejected or SlurmError."""
    if not found.wanted or found.ours == found.wanted:
        return
    licences = ",".join(f"{name}:{count}" for name, count in found.wanted.items())
    words = f"ReservationName={NAME}", f"Licenses={licences}"
    new = "StartTime=now", "Duration=infinite", "Users=root", "Flags=LICENSE_ONLY"
    try:
        if found.ours is None:
            change_slurm("scontrol", "create", *words, *new)
        else:
            change_slurm("scontrol", "update", *words)
    except Rejected:
        if read_reservations().ours != found.wanted:  # else another pause was quicker
            raise


def free_licences() -> bool:
    """Returns whether there was a reservation. Raises Rejected or SlurmError."""
    if read_reservations().ours is None:
        return False
    try:
        change_slurm("scontrol", "delete", f"ReservationName={NAME}")
    except Rejected:
        if read_reservations().ours is not None:
            raise
    return True
