"""Deletes records by hand, under the sweep's own rules unless forced. Internal."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from slingshot import policy
from slingshot.client import Client
from slingshot.config import Config
from slingshot.core.reconcile import Progress, Reconciler
from slingshot.errors import FabricError, Refused, SlingshotError, SlurmError, UsageError
from slingshot.fabric import Fabric
from slingshot.logs import printable
from slingshot.model import RecordName
from slingshot.policy import Fate, Verdict
from slingshot.slurm import Slurm
from slingshot.slurm.job_ids import WrittenJob, locate, why_not_located
from slingshot.status.records import cluster_of, side_by_side

# A job, a record's name, or None for all of our records.
Target = WrittenJob | str | None

_UNCHECKED = Verdict(Fate.KEEP, "unknown", "Slurm gave no usable answer")


@dataclass
class Decision:
    """The fields are keys of `release --json`."""

    name: str
    job: int
    action: str  # "delete" or "refuse"
    forced: bool
    code: str
    reason: str
    error: str | None = None


def parse_target(text: str) -> Target:
    if job := WrittenJob.parse(text):
        return job
    if cluster_of(text):
        return text
    raise UsageError(
        f'"{printable(text, 60)}" is neither a job, such as 4711, 44_3 or 51+1, nor the name of '
        "a Slurm job's record, such as prod-4711"
    )


class ManualRelease:
    def __init__(self, config: Config, slurm: Slurm, *, force: bool) -> None:
        self._config = config
        self._slurm = slurm
        self._force = force
        self._fabric = Fabric(config)
        self._reconciler = Reconciler(config, self._fabric, slurm)

    def plan(
        self, target: Target, remembered_cluster: Callable[[], str | None]
    ) -> tuple[str, list[Decision]]:
        """Returns the cluster's name too. `remembered_cluster` stands in for a silent Slurm."""
        try:
            cluster = self._slurm.cluster().name
            verdicts = self._judge(target, cluster)
        except SlurmError as error:
            if not self._force or (isinstance(target, WrittenJob) and target.element is not None):
                raise SlurmError(f"deleted nothing, because Slurm must be asked: {error}") from None
            known = self._slurm.known_cluster
            if not (named := known.name if known else remembered_cluster()):
                raise SlurmError(
                    "deleted nothing: even --force needs the cluster's name, and neither Slurm "
                    f"nor this host's daemon gave it: {error}"
                ) from None
            cluster = named
            verdicts = dict.fromkeys(self._list_unchecked(target, cluster), _UNCHECKED)
        return cluster, [self._decide(name, verdicts[name]) for name in sorted(verdicts)]

    def apply(self, decisions: list[Decision], progress: Progress) -> None:
        """A delete that fails leaves its `error` in the decision."""
        chosen = {one.name: one for one in decisions if one.action == "delete"}
        outcomes = side_by_side(self._config, self._fabric.delete, list(chosen), progress)
        for name, outcome in outcomes.items():
            if isinstance(outcome, FabricError):
                chosen[name].error = str(outcome)

    def _judge(self, target: Target, cluster: str) -> dict[RecordName, Verdict]:
        if isinstance(target, str):
            name = _our_name(target, cluster)
            survey = self._reconciler.survey({name.job})
            # With its content known, an earlier run's record can go while the job runs on.
            record = self._fabric.get(target) if name in survey.ours else None
            return {name: self._reconciler.judge(survey, name, record)} if record else {}
        survey = self._reconciler.survey({self._raw_id(target)} if target else None)
        return {name: self._reconciler.judge(survey, name) for name in survey.ours}

    def _raw_id(self, written: WrittenJob) -> int:
        """Only finds the name. The verdict comes from a query made after the listing."""
        if written.element is None:
            parts = self._slurm.job(written.number)
            return policy.leader_of(parts).leader if parts else written.number
        if located := locate(written):
            return located.job
        raise SlingshotError(why_not_located(written))

    def _list_unchecked(self, target: Target, cluster: str) -> list[RecordName]:
        wanted = _our_name(target, cluster) if isinstance(target, str) else None
        ours = filter(None, (RecordName.parse(text, cluster) for text in self._fabric.names()))
        if isinstance(target, WrittenJob):
            return [name for name in ours if name.job == target.number]
        return [name for name in ours if wanted in (None, name)]

    def _decide(self, name: RecordName, verdict: Verdict) -> Decision:
        guarded = verdict.fate is not Fate.DELETE
        action = "refuse" if guarded and not self._force else "delete"
        forced = guarded and self._force
        return Decision(str(name), name.job, action, forced, verdict.code, verdict.reason)


def drop_leases(client: Client, jobs: Collection[int]) -> list[str]:
    """Stops the daemons from handing out these jobs' old tokens. Returns what went wrong."""
    problems = []
    for server in client.servers:
        try:
            for job in jobs:
                reply = client.ask_server(server, "end", job=job)
                if reply["status"] != "ok":
                    raise SlingshotError(f"the daemon at {server} refused: {reply.get('reason')}")
        except SlingshotError as error:
            problems.append(str(error))
    return problems


def _our_name(text: str, cluster: str) -> RecordName:
    if name := RecordName.parse(text, cluster):
        return name
    raise Refused(
        "foreign",
        f"{printable(text)} is not a record of this cluster, {cluster}, so not even --force "
        "deletes it; release it on the cluster that made it",
    )
