"""What the replies to `status`, `explain` and `report` share."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from slingshot import __version__
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM
from slingshot.core.service import Service
from slingshot.daemon.exchange import Deferred, refusal, time_to_answer
from slingshot.errors import Code
from slingshot.history.schema import HistoryError
from slingshot.protocol.wire import Message

T = TypeVar("T")

WAITING_SHOWN = 200  # so that they fit in a reply


def settings_of(service: Service, started: float) -> dict[str, object]:
    """What anybody may know."""
    cluster, config = service.cluster, service.config
    return {
        "version": __version__,
        "started": started,
        "now": time.time(),
        "cluster": cluster and cluster.name,
        "hwcoll_num_nodes": config.hwcoll_num_nodes,
        "hwcoll_addrs_per_job": config.hwcoll_addrs_per_job,
        "cleanup_period": config.cleanup_period,
        "disabled": config.why_disabled,
        "pause": pause._asdict() if (pause := service.pause) else None,
        "stock_plugin_active": bool(cluster and cluster.stock_plugin_active),
    }


def with_document(document: dict[str, object]) -> Message:
    return {"status": "ok", "json": json.dumps(document)}


def from_history(
    request: Message, found: Future[T], reply: Callable[[T], Message], what: str = "its history"
) -> Deferred:
    deadline = Deadline(time_to_answer(request), SYSTEM)

    def reply_or_refusal() -> Message:
        if not found.done():
            return refusal(Code.TOO_SLOW, f"{what} did not answer in time")
        try:
            return reply(found.result())
        except HistoryError as error:
            return refusal(Code.INTERNAL, error.problem)

    return Deferred(found, lambda: deadline.remaining, reply_or_refusal)
