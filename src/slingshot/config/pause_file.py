"""pause.json, which exists during a pause. Several clusters' daemons may share it. Internal."""

import fcntl
import json
import os
import time
from typing import NamedTuple

from slingshot.config.settings import Config
from slingshot.config.state import replace_file, state_path, sync_folder

FILE_NAME = "pause.json"


class StoredPause(NamedTuple):
    """The fields are the file's keys. Release 0.2.0 knows the first three."""

    reason: str
    since: float
    uid: int
    user: str = ""
    # Who can tell a daemon, after a restart, that it has missed `resume`:
    peers: str = ""  # the daemons that stored this pause too, written as for server=
    reserved: bool = False  # whether Slurm has the pause's reservation
    cluster: str = ""
    listen: str = ""

    def is_for(self, config: Config, cluster: str) -> bool:
        """The daemon's address stands in for a name that Slurm has yet to give."""
        if cluster and self.cluster:
            return cluster == self.cluster
        return self.listen in ("", _address(config))


def read_pauses(config: Config) -> list[StoredPause]:
    if not os.path.lexists(file := state_path(config) / FILE_NAME):
        return []
    try:
        first = json.loads(file.read_bytes())
        return [_parse(one) for one in (first, *first.get("others", ()))]
    except Exception:  # the file exists only during a pause, so only its details are lost
        return [StoredPause(f"the reason in {file} cannot be read", time.time(), 0)]


def is_paused(config: Config, cluster: str) -> bool:
    return any(one.is_for(config, cluster) for one in read_pauses(config))


def store_pause(config: Config, cluster: str, pause: StoredPause | None) -> None:
    """None ends this cluster's pause. Other clusters keep theirs. Raises OSError."""
    file = state_path(config) / FILE_NAME
    if not (pause or os.path.lexists(file)):
        return
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        kept = [one._asdict() for one in read_pauses(config) if not one.is_for(config, cluster)]
        if pause:
            kept.insert(0, pause._replace(cluster=cluster, listen=_address(config))._asdict())
        if kept:
            replace_file(file, json.dumps(kept[0] | {"others": kept[1:]}))
        else:
            file.unlink(missing_ok=True)
            sync_folder(file.parent)
    finally:
        os.close(folder)


def _address(config: Config) -> str:
    return f"{config.listen} on {os.uname().nodename}"


def _parse(stored: dict[str, object]) -> StoredPause:
    known = {key: stored[key] for key in StoredPause._fields if key in stored}
    pause = StoredPause(**known)  # type: ignore[arg-type]
    kinds = str, int | float, int, str, str, bool, str, str
    if not all(map(isinstance, pause, kinds)):
        raise TypeError
    time.localtime(pause.since)  # raises unless it is a date
    return pause
