"""Asks the fabric manager, Slurm and the daemons side by side. Any of them may be down."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from slingshot.client import Client
from slingshot.config import Config
from slingshot.core.reconcile import Progress, Reconciler, Survey
from slingshot.errors import FabricError, SlurmError
from slingshot.fabric import Fabric
from slingshot.model import Record, RecordName
from slingshot.slurm import Slurm, nodes
from slingshot.status.daemons import DaemonHealth, ask_all, health_of
from slingshot.status.records import (
    OurRecord,
    Readings,
    Usage,
    describe,
    side_by_side,
    usage_by_cluster,
)


@dataclass
class Pool:
    size: int
    reserved: int  # includes `in_use`
    in_use: int
    free: int
    unread_records: int  # listed, but missing from these sums


@dataclass
class Licences:
    total: int
    addresses: int


@dataclass
class Errors:
    fabric_manager: str | None = None
    slurm: str | None = None


@dataclass
class Status:
    """This is the document of `status --json`. A part whose source is down is None."""

    cluster: str | None = None
    pool: Pool | None = None
    licences: Licences | None = None
    clusters: list[Usage] | None = None
    records: list[OurRecord] | None = None
    nodes: dict[str, int] | None = None
    daemons: list[DaemonHealth] = field(default_factory=list)
    errors: Errors = field(default_factory=Errors)


def gather(
    config: Config, slurm: Slurm, find_daemons: Callable[[], Client], progress: Progress
) -> Status:
    """`find_daemons` may itself wait for Slurm, so it runs beside the rest."""
    status = Status()
    records = _Records(config, slurm, status) if config.fm_url else None
    with ThreadPoolExecutor(2) as pool:
        answers = pool.submit(lambda: ask_all(find_daemons(), "status"))
        counted = pool.submit(_count_resources, config, slurm, status)
        if records:
            records.read(progress)
    counted.result()
    status.daemons = [health_of(answer) for answer in answers.result()]
    named_by_daemons = (daemon.cluster for daemon in status.daemons if daemon.cluster)
    known = slurm.known_cluster
    status.cluster = known.name if known else next(named_by_daemons, None)
    if records:
        records.sum_up()
    return status


def _count_resources(config: Config, slurm: Slurm, status: Status) -> None:
    try:
        status.nodes = nodes.count_by_state(slurm)
        total = slurm.licences()
        status.licences = Licences(total, total * config.hwcoll_addrs_per_job)
        slurm.cluster()
    except SlurmError as error:
        status.errors.slurm = status.errors.slurm or str(error)


class _Records:
    """Fills in the parts of a Status that come from the fabric manager."""

    def __init__(self, config: Config, slurm: Slurm, status: Status) -> None:
        self._config = config
        self._status = status
        self._fabric = Fabric(config)
        self._reconciler = Reconciler(config, self._fabric, slurm)
        self._survey: Survey | None = None
        self._readings: Readings | None = None

    def read(self, progress: Progress) -> None:
        try:
            names = self._names()
        except FabricError as error:
            self._status.errors.fabric_manager = str(error)
            return
        outcomes = side_by_side(self._config, self._fabric.get, names, progress)
        # None is a record that was deleted after the listing.
        self._readings = {name: outcome for name, outcome in outcomes.items() if outcome}

    def sum_up(self) -> None:
        status, readings, size = self._status, self._readings, self._config.pool_size
        if readings is None:
            return
        failures = [error for error in readings.values() if isinstance(error, FabricError)]
        if failures:
            status.errors.fabric_manager = str(failures[0])
        status.clusters = usage_by_cluster(readings, status.cluster)
        reserved = sum(usage.reserved for usage in status.clusters)
        in_use = sum(usage.in_use for usage in status.clusters)
        status.pool = Pool(size, reserved, in_use, max(size - reserved, 0), len(failures))
        if cluster := status.cluster:
            ours = sorted(filter(None, (RecordName.parse(name, cluster) for name in readings)))
            status.records = [self._describe(name, readings[str(name)]) for name in ours]

    def _names(self) -> list[str]:
        try:
            self._survey = self._reconciler.survey()
        except SlurmError as error:
            self._status.errors.slurm = str(error)
            return self._fabric.names()
        return [*map(str, self._survey.ours), *self._survey.foreign]

    def _describe(self, name: RecordName, reading: Record | FabricError) -> OurRecord:
        record = reading if isinstance(reading, Record) else None
        if not (survey := self._survey):
            return describe(name, record, None, None)
        verdict = self._reconciler.judge(survey, name, record)
        return describe(name, record, survey.jobs[name.job], verdict)
