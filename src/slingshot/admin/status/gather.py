"""Asks the fabric manager, Slurm and the daemons side by side. Any of them may be down."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from slingshot.admin.status.records import OurRecord, Readings, Usage, describe, usage_by_cluster
from slingshot.concurrency.fan_out import Progress
from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Config
from slingshot.config.state import state_path
from slingshot.core.context import Context
from slingshot.core.reconcile import Reconciler
from slingshot.errors import FabricError, SlurmError
from slingshot.model import Record, RecordName, describe_trial
from slingshot.protocol.client import Client
from slingshot.protocol.health import Answer, DaemonHealth, ask_all, health_of
from slingshot.slurm import Slurm, nodes

# None for a record of Slurm's own plugin.
Describe = Callable[[RecordName, Record | FabricError], OurRecord | None]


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
    pool_share: int | None = None  # None also if it is not set
    trial: str | None = None  # which jobs are served, while Slurm's own plugin has fm_url


def gather(
    config: Config, slurm: Slurm, find_daemons: Callable[[], Client], progress: Progress
) -> Status:
    """`find_daemons` may itself wait for Slurm, so it runs beside the rest."""
    status = Status(pool_share=config.pool_share)
    answers = SYSTEM.background(lambda: ask_all(find_daemons(), "status"), "daemons")
    counted = SYSTEM.background(lambda: _count_resources(config, slurm, status), "nodes")
    found = config.fm_url and _read_records(config, slurm, status.errors, progress, answers)
    counted.result()
    status.daemons = [health_of(answer) for answer in answers.result()]
    named_by_daemons = (daemon.cluster for daemon in status.daemons if daemon.cluster)
    known = slurm.known_cluster
    status.cluster = known.name if known else next(named_by_daemons, None)
    if known and known.stock_plugin_active:
        status.trial = describe_trial(known.stock_threshold)
        status.pool_share = config.for_trial.pool_share
    if found:
        _sum_up(status, config.pool_size, *found)
    return status


def _count_resources(config: Config, slurm: Slurm, status: Status) -> None:
    try:
        status.nodes = nodes.count_by_state(slurm)
        total = slurm.licences()
        status.licences = Licences(total, total * config.hwcoll_addrs_per_job)
        slurm.cluster()
    except SlurmError as error:
        status.errors.slurm = status.errors.slurm or str(error)


def _read_records(
    config: Config, slurm: Slurm, errors: Errors, progress: Progress, daemons: Future[list[Answer]]
) -> tuple[Readings, Describe] | None:
    """None if the fabric manager gave no listing. Without Slurm, no record is judged."""
    core = Context(config, state_path(config), slurm=slurm, progress=progress)
    reconciler, survey = Reconciler(core), None
    try:
        try:
            survey = reconciler.survey()
            names = {*survey.ours, *core.inventory.others()}
        except SlurmError as error:
            errors.slurm = str(error)
            names = core.inventory.relist(None)
    except FabricError as error:
        errors.fabric_manager = str(error)
        return None

    def row(name: RecordName, reading: Record | FabricError) -> OurRecord | None:
        record = reading if isinstance(reading, Record) else None
        if not survey:
            is_trial = any(one.document.get("stock_plugin_active") for one in daemons.result())
            is_stocks = core.ledger.may_be_stocks(name, is_trial)
            return None if is_stocks else describe(config, name, record, None, None)
        if reconciler.is_stocks(survey, name):
            return None
        verdict = reconciler.judge(survey, name, survey.proves(name, record))
        is_strange = name in survey.strangers  # then our job with that id is not its job
        job = None if is_strange else survey.jobs[name.job]
        return replace(describe(config, name, record, job, verdict), stranger=is_strange)

    outcomes = core.inventory.read(names)
    # None is a record that was deleted after the listing.
    return {str(name): outcome for name, outcome in outcomes.items() if outcome}, row


def _sum_up(status: Status, size: int, readings: Readings, row: Describe) -> None:
    failures = [error for error in readings.values() if isinstance(error, FabricError)]
    if failures:
        status.errors.fabric_manager = str(failures[0])
    stocks = set()
    if cluster := status.cluster:
        names = sorted(filter(None, (RecordName.parse(name, cluster) for name in readings)))
        rows = {str(name): row(name, readings[str(name)]) for name in names}
        status.records = list(filter(None, rows.values()))
        stocks = {name for name in rows if not rows[name]}
    status.clusters = usage_by_cluster(readings, status.cluster, stocks)
    reserved = sum(usage.reserved for usage in status.clusters)
    in_use = sum(usage.in_use for usage in status.clusters)
    status.pool = Pool(size, reserved, in_use, max(size - reserved, 0), len(failures))
