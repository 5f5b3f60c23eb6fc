"""Asks the fabric manager, Slurm and the daemons side by side. Any of them may be down."""

from collections.abc import Callable
from dataclasses import dataclass, field

from slingshot.concurrency.fan_out import Progress
from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Config
from slingshot.config.state import state_path
from slingshot.core.context import Context
from slingshot.core.picture import Errors, Picture
from slingshot.core.reconcile import Reconciler, Survey
from slingshot.errors import FabricError, SlurmError
from slingshot.protocol.client import Client
from slingshot.protocol.health import DaemonHealth, ask_all, health_of
from slingshot.slurm import Slurm, nodes


@dataclass
class Status(Picture):
    """This is the document of `status --json`."""

    nodes: dict[str, int] | None = None
    daemons: list[DaemonHealth] = field(default_factory=list)
    source: str | None = None  # the daemon that gave the picture, if one did


def gather(
    config: Config, slurm: Slurm, find_daemons: Callable[[], Client], progress: Progress
) -> Status:
    """`find_daemons` may itself wait for Slurm, so it runs beside the rest."""
    status, survey = Status(), None
    core = Context(config, state_path(config), slurm=slurm, progress=progress)
    asked = SYSTEM.background(lambda: ask_all(find_daemons(), "status"), "daemons")
    counted = SYSTEM.background(lambda: _count_resources(slurm, status), "nodes")
    try:
        if config.fm_url:
            survey, status.age_seconds = _read_records(core, status.errors), 0
    except FabricError as error:
        status.errors.fabric_manager = str(error)
    counted.result()
    status.daemons = [*map(health_of, answers := asked.result())]
    status.cluster = next((daemon.cluster for daemon in status.daemons if daemon.cluster), None)
    status.add_settings(core)
    if status.age_seconds is not None:
        is_trial = any(answer.document.get("stock_plugin_active") for answer in answers)
        status.add_records(core, survey, is_trial)
    return status


def _count_resources(slurm: Slurm, status: Status) -> None:
    try:
        status.nodes = nodes.count_by_state(slurm)
        slurm.licences()
        slurm.cluster()
    except SlurmError as error:
        status.errors.slurm = status.errors.slurm or str(error)


def _read_records(core: Context, errors: Errors) -> Survey | None:
    """Fills the inventory. None if Slurm is silent. Raises FabricError if there is no listing."""
    try:
        survey = Reconciler(core).survey()
        names = {*survey.ours, *core.inventory.others()}
    except SlurmError as error:
        errors.slurm = str(error)
        survey, names = None, core.inventory.relist(None)
    failures = (it for it in core.inventory.read(names).values() if isinstance(it, FabricError))
    errors.fabric_manager = next(map(str, failures), None)
    return survey
