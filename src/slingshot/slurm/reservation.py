"""Keeps licensed jobs pending, by reserving every `hwcoll` licence for a pause or an outage.

The licences can be in only one of the two reservations. A pause's comes first.
"""

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from slingshot.errors import SlingshotError
from slingshot.slurm.licences import count_by_name, licence_totals
from slingshot.slurm.run import Rejected, change_slurm, run_slurm

PAUSE, OUTAGE = "slingshot-pause", "slingshot-outage"
OUTAGE_SECONDS = 30  # for which the fabric manager must have been down

# What Slurm means by "infinite". With bf_licenses, a short one would delay unlicensed jobs too.
_ENDLESS = "Duration=365-00:00:00"
_TERMS = _ENDLESS, "Users=root", "Flags=LICENSE_ONLY"
# A time limit is at least a minute, so no job fits in ahead of a reservation that starts then.
_SOON = "now+30"


class Reservations(NamedTuple):
    """Each counter holds our licences only, by name."""

    totals: Counter[str]
    ours: dict[str, Counter[str]]  # by reservation
    others: dict[str, Counter[str]]

    @property
    def wanted(self) -> Counter[str]:
        """Slurm lets no licence be in two reservations, even if one lies in the future."""
        return self.totals - sum(self.others.values(), Counter())


def _listing() -> dict[str, Counter[str]]:
    listing = run_slurm("scontrol", "--oneliner", "show", "reservations")
    rows = re.findall(r"(?m)^ReservationName=(.*?) StartTime=.*? Licenses=(\S*)", listing)
    return {name: count_by_name(licences) for name, licences in rows}


def exists(name: str) -> bool:
    return name in _listing()


def read_reservations() -> Reservations:
    others = _listing()
    ours = {name: others.pop(name) for name in (PAUSE, OUTAGE) if name in others}
    return Reservations(licence_totals(), ours, {name: n for name, n in others.items() if n})


def reserve_licences(name: str, found: Reservations) -> None:
    """Takes them over from our other reservation, with no moment in which a job could start.

    Running jobs keep theirs. Raises SlurmError, or Rejected, as when `found` is out of date.
    """
    if not found.wanted:
        return
    licences = "Licenses=" + ",".join(f"{kind}:{count}" for kind, count in found.wanted.items())
    other = next((one for one in found.ours if one != name), None)
    if name in found.ours:
        if found.ours[name] != found.wanted:
            _change("update", name, licences)
        if other:
            free_licences(other)
    elif other:
        _take_over(name, other, licences)
    else:
        _change("create", name, licences, "StartTime=now", *_TERMS)


def _take_over(name: str, other: str, licences: str) -> None:
    """Slurm cannot rename a reservation, but lets one begin where another ends."""
    try:
        _change("update", other, f"EndTime={_SOON}")
        _change("create", name, licences, f"StartTime={_SOON}", *_TERMS)
    except BaseException:
        with suppress(SlingshotError):
            if not exists(name):
                _change("update", other, _ENDLESS)
        raise
    free_licences(other)
    _change("update", name, "StartTime=now")


def free_licences(name: str) -> bool:
    """Returns whether there was such a reservation. Raises Rejected or SlurmError."""
    if not exists(name):
        return False
    try:
        _change("delete", name)
    except Rejected:
        if exists(name):
            raise
    return True


def _change(verb: str, name: str, *words: str) -> None:
    change_slurm("scontrol", verb, f"ReservationName={name}", *words)
