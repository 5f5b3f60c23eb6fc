"""Turns a survey into findings and host lists, and picks the nodes for the test of a grant."""

from collections.abc import Iterator

from slingshot import __version__
from slingshot.admin.findings import Finding, Status, ok
from slingshot.admin.verify import reach
from slingshot.admin.verify.plugins import Fault, Kind, on_nodes
from slingshot.admin.verify.survey import Survey
from slingshot.slurm import hostlists
from slingshot.text import counted

UNCHECKED = "nodes.unchecked"
_MAX_REASONS = 20
_LATER = "check them later, or with a longer --wait, or another --partition or --reservation"


class Fleet:
    def __init__(self, survey: Survey, faults: dict[Fault, list[str]]) -> None:
        self._survey, self.faults = survey, faults
        self.unchecked = survey.unchecked()

    @property
    def sound(self) -> set[str]:
        unsound = (names for fault, names in self.faults.items() if fault.kind is not Kind.DOUBTFUL)
        return set(self._survey.tasks).difference(*unsound)

    def findings(self) -> Iterator[Finding]:
        if sound := self.sound:
            count = f"{len(sound):,} of {counted(len(self._survey.wanted), 'node')}"
            yield ok(f"version {__version__}, with a sound line, is on {count}").of("plugins")
            said = reach.answers(self._survey.tasks[name] for name in sound)
            yield ok(f"a daemon and the fabric manager{said} are reached from {count}").of("reach")
        checked = self._survey.tasks.keys() - self._with(Kind.UNCHECKED)
        status = Status.FAILURE if self._survey.needs_all or not checked else Status.WARNING
        milder = {Kind.DOUBTFUL: Status.WARNING, Kind.UNCHECKED: status}
        for (kind, detail, remedy, *_), names in self.faults.items():
            severity = milder.get(kind, Status.FAILURE)
            yield on_nodes(severity, detail, remedy, names).of(f"nodes.{kind}")
        reasons = sorted(self.unchecked.items(), key=lambda pair: -len(pair[1]))
        if rest := [name for _, names in reasons[_MAX_REASONS:] for name in names]:
            reasons[_MAX_REASONS:] = [("other reasons; --nodelist with fewer shows them", rest)]
        for reason, names in reasons:
            yield on_nodes(status, f"not checked ({reason})", _LATER, names).of(UNCHECKED)

    def host_lists(self) -> dict[str, str]:
        groups = {"sound": self.sound} | {str(kind): self._with(kind) for kind in Kind}
        groups[Kind.UNCHECKED].update(*self.unchecked.values())
        return {key: hostlists.fold(names) for key, names in groups.items()}

    def _with(self, kind: Kind) -> set[str]:
        return {n for fault, names in self.faults.items() if fault.kind is kind for n in names}

    def place_for(self, size: int) -> tuple[dict[str, str], set[str]] | None:
        """sbatch's options for so many nodes that may be sound, and all the other nodes.

        The job gets one node of as many as possible of the groups that need a launch.
        """
        survey, faults = self._survey, self.faults.items()
        groups = [names for fault, names in faults if fault.needs_launch]
        bad = (n for f, n in faults if f.kind is not Kind.DOUBTFUL and not f.needs_launch)
        usable, places = set(survey.tasks).difference(*bad), []
        for partition, most in survey.partitions.items():
            inside = {name for name in usable if survey.may_use(name, partition)}
            if size <= min(len(inside), most or size):
                wanted = [min(found) for names in groups if (found := inside.intersection(names))]
                places.append((wanted[:size], partition, inside))
        if not places:
            return None
        wanted, partition, inside = max(places, key=lambda place: len(place[0]))
        options = {"partition": partition} | ({"nodelist": ",".join(wanted)} if wanted else {})
        return options, survey.nodes.keys() - inside
