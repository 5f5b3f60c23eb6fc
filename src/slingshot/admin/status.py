"""What `status` finds out. It changes nothing, and any of its sources may be down. Internal."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from slingshot.concurrency.fan_out import Progress
from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Address, Config
from slingshot.config.state import state_path
from slingshot.core.context import Context
from slingshot.core.picture import Errors, Licences, OurRecord, Picture, Pool, Usage
from slingshot.core.reconcile import Reconciler, Survey
from slingshot.errors import FabricError, SlurmError, TryAgain
from slingshot.protocol import wire
from slingshot.protocol.client import Client
from slingshot.protocol.health import Answer, DaemonHealth, ask_all, health_of
from slingshot.slurm import Slurm, nodes
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.conf import show_config


@dataclass
class Status(Picture):
    """This is the document of `status --json`."""

    nodes: dict[str, int] | None = None
    daemons: list[DaemonHealth] = field(default_factory=list)
    source: str | None = None  # the daemon that gave the picture, if one did


def gather(
    config: Config, slurm: Slurm, find_daemons: Callable[[], Client], progress: Progress
) -> Status:
    """Asks all sources side by side. That includes `find_daemons`, which may wait for Slurm."""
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


def gather_from_daemons(client: Client, answers: list[Answer]) -> Status:
    """For an operator. `answers` are to `status`. Raises TryAgain if no daemon gives its view."""
    status = _freshest(client, answers)
    status.daemons = [*map(health_of, answers)]
    try:
        if "nodes" not in show_config().get("privatedata", ""):
            status.nodes = nodes.count_by_state(SlurmCommands())
    except SlurmError as error:
        status.errors.slurm = status.errors.slurm or str(error)
    return status


def _freshest(client: Client, answers: list[Answer]) -> Status:
    problems = []
    for answer in sorted((one for one in answers if one.document.get("sees_all")), key=_age):
        try:
            return _overview(client, answer.server)
        except TryAgain as error:
            problems.append(str(error))
    raise TryAgain("; ".join(problems))


def _age(answer: Answer) -> tuple[bool, float]:
    health = health_of(answer)
    return health.last_good_sweep_age_seconds is None, health.last_good_sweep_age_seconds or 0


def _overview(client: Client, server: Address) -> Status:
    text = key = ""
    while (reply := client.demand(server, "overview", id=key, offset=len(text)))["page"]:
        text, key = text + reply["page"], reply["id"]
    told = wire.unpack(text)
    parts = {"pool": Pool, "licences": Licences, "errors": Errors}
    lists = {"clusters": Usage, "records": OurRecord}
    told |= {key: _make(kind, told[key]) for key, kind in parts.items() if told[key]}
    told |= {key: [_make(kind, it) for it in told[key]] for key, kind in lists.items() if told[key]}
    status: Status = _make(Status, told | {"source": str(server)})
    return status


def _make(kind: Any, told: dict[str, Any]) -> Any:
    """A later release's daemon may send more keys."""
    known = kind.__dataclass_fields__
    return kind(**{key: value for key, value in told.items() if key in known})
