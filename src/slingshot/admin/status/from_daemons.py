"""An operator's `status`. A daemon gives what takes a credential or a view of every job."""

import base64
import json
import zlib
from typing import Any

from slingshot.admin.status.gather import Status
from slingshot.config import Address
from slingshot.core.picture import Errors, Licences, OurRecord, Pool, Usage
from slingshot.errors import SlurmError, TryAgain
from slingshot.protocol.client import Client
from slingshot.protocol.health import Answer, health_of
from slingshot.slurm import nodes
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.conf import show_config


def gather_from_daemons(client: Client, answers: list[Answer]) -> Status:
    """`answers` are the daemons' to `status`. Raises TryAgain if none gives its overview."""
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
    while (reply := client.ask_server(server, "overview", id=key, offset=len(text))).get("page"):
        text, key = text + reply["page"], reply["id"]
    if "page" not in reply:
        raise TryAgain(f"the daemon at {server} refused: {reply.get('reason')}")
    told = json.loads(zlib.decompress(base64.b64decode(text)))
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
