"""Puts what `cleanup` and `release` have deleted into a history, with or without a daemon.

cron runs `cleanup` often, so SQLite and the daemon's client are each imported only when needed.
"""

import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from slingshot.config import Config
from slingshot.config.state import state_path
from slingshot.errors import SlingshotError
from slingshot.events import Acted, Event, Reclaimed
from slingshot.history import FILE_NAME
from slingshot.text import printable

if TYPE_CHECKING:
    from slingshot.protocol.client import Client

Deletions = list[tuple[float, Reclaimed]]  # each with its time


def record_deletions(
    config: Config,
    deletions: Deletions,
    client: "Client | None" = None,
    acted: Acted | None = None,
    cluster: str = "",
) -> list[str]:
    """Returns warnings. One history is enough, since `explain` and `report` join them all.

    `acted` is the command as a whole, if no daemon has kept that.
    """
    if not (deletions or acted) or not config.history_days:
        return []
    path = state_path(config) / FILE_NAME
    # Without a file the daemon is probably on another host, or has another folder.
    if not (is_here := os.path.exists(path)):
        if _tell_a_daemon(config, client, deletions) or not os.path.isdir(path.parent):
            return []
        _create_for_daemon(path)
    try:
        _write(path, [*deletions, (time.time(), acted)] if acted else deletions, cluster)
    except SlingshotError as error:
        if not (is_here and _tell_a_daemon(config, client, deletions)):
            return [f"the history lacks these deletions: {error}"]
    return []


def _write(path: Path, events: Sequence[tuple[float, Event]], cluster: str) -> None:
    from slingshot.history.file import HistoryFile
    from slingshot.history.recorder import record

    with closing(HistoryFile(path)) as file, file.writing() as database:
        record(database, events, cluster)


def _create_for_daemon(path: Path) -> None:
    """Cron runs as root, and the daemon may be SlurmUser: the file gets its folder's owner."""
    with suppress(OSError):  # opening it then says what is wrong
        folder = path.parent.stat()
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.fchown(descriptor, folder.st_uid, folder.st_gid)
        finally:
            os.close(descriptor)


def _tell_a_daemon(config: Config, client: "Client | None", deletions: Deletions) -> bool:
    """Returns whether there are deletions, and each was heard."""
    from slingshot.protocol import discovery
    from slingshot.protocol.client import Client
    from slingshot.protocol.wire import ReplyStatus

    try:
        client = client or Client(discovery.find_or_local(discovery.Overrides(), config))
        replies = (client.ask("deleted", persist=False, **_fields(one)) for _, one in deletions)
        return bool(deletions) and all(reply["status"] == ReplyStatus.OK for reply in replies)
    except SlingshotError:
        return False


def _fields(deletion: Reclaimed) -> dict[str, object]:
    told = {key: getattr(deletion, key) for key in ("name", "by", "code", "owner", "user")}
    told["reason"] = printable(deletion.reason)
    return {key: value for key, value in told.items() if value is not None}
