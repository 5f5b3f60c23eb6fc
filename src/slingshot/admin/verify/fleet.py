"""Turns a survey into findings and host lists, and picks the nodes for the test of a grant."""

from collections.abc import Iterator

from slingshot import __version__
from slingshot.admin.findings import Finding, Status, ok
from slingshot.admin.verify.plugins import Kind, Reference, ca_fault, nodes_by_fault, on_nodes
from slingshot.admin.verify.survey import Survey
from slingshot.slurm import hostlists
from slingshot.text import counted

UNCHECKED = "nodes.unchecked"
_MAX_REASONS = 20
_LATER = "check them later, or with a longer --wait, or another --partition or --reservation"


class Fleet:
    def __init__(self, survey: Survey, reference: Reference, task_cacert: str | None) -> None:
        self._survey = survey
        self.faults = nodes_by_fault(survey.tasks.values(), reference, survey.nodes)
        if closed := [task.node for task in survey.tasks.values() if task.cacert_unreadable]:
            self.faults[ca_fault(task_cacert)] = closed
        self.unchecked = survey.unchecked()
        self.sound = set(survey.tasks).difference(*self.faults.values())

    def findings(self, *, all_needed: bool) -> Iterator[Finding]:
        """With `all_needed`, a node that could not be checked is a failure."""
        if self.sound:
            count = f"{len(self.sound):,} of {counted(len(self._survey.wanted), 'node')}"
            yield ok("plugins", f"version {__version__}, set up as on this host, is on {count}")
        for fault, names in self.faults.items():
            yield on_nodes(f"nodes.{fault.kind}", Status.FAILURE, fault.detail, fault.remedy, names)
        status = Status.FAILURE if all_needed or not self._survey.tasks else Status.WARNING
        reasons = sorted(self.unchecked.items(), key=lambda pair: -len(pair[1]))
        if rest := [name for _, names in reasons[_MAX_REASONS:] for name in names]:
            reasons[_MAX_REASONS:] = [("other reasons; --nodelist with fewer shows them", rest)]
        for reason, names in reasons:
            finding = on_nodes(UNCHECKED, status, "", _LATER, names)
            yield finding._replace(detail=f"not checked ({reason}){finding.detail}")

    def host_lists(self) -> dict[str, str]:
        groups = {"sound": self.sound}
        for kind in Kind:
            lists = (names for fault, names in self.faults.items() if fault.kind is kind)
            groups[kind] = set[str]().union(*lists)
        groups["unchecked"] = set[str]().union(*self.unchecked.values())
        return {str(key): hostlists.fold(names) for key, names in groups.items()}

    def place_for(self, size: int) -> tuple[str, set[str]] | None:
        """A partition with so many sound nodes, and all the other nodes."""
        nodes = self._survey.nodes
        for partition, most in self._survey.partitions.items():
            inside = {name for name in self.sound if self._survey.may_use(name, partition)}
            if size <= min(len(inside), most or size):
                return partition, nodes.keys() - inside
        return None
