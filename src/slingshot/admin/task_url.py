"""Judges fm_url by the answer to a GET with no token, which takes no address."""

import os
from pathlib import Path

from slingshot import probe
from slingshot.config import Config
from slingshot.errors import ConfigError
from slingshot.fabric.replies import MULTICASTS_PATH
from slingshot.native.rest import Rest

CHECK_PATH = f"check the scheme, port and path in fm_url: tasks add {MULTICASTS_PATH} to it"
CHECK_SERVER = "check fm_url, the fabric manager's log, and any gateway in front of it"
DOUBT = "so its path is probably wrong, unless it answers so to any GET with no token"


def is_error(status: int) -> bool:
    return status == 407 or status >= 500


def is_astray(status: int) -> bool:
    """Only a hint, as we do not know what a real fabric manager says at the right path."""
    return status == 404 or 300 <= status < 400


def call_as_task(config: Config, timeout: float) -> int:
    """Returns the status of a call from this host, with no proxy and no client certificate."""
    url = f"{config.fm_url}{MULTICASTS_PATH}"
    ca = Path(config.task_cacert) if config.task_cacert not in (None, "yes") else None
    if ca and not os.path.exists(ca):
        raise ConfigError(f"task_cacert, {ca}, is not on this host")
    if ca and ca.is_dir():  # the daemon's client takes only a file
        return probe.check_reachable(url, str(ca))
    return Rest(ca=ca, verify=bool(config.task_cacert), timeout=timeout).request("GET", url).status
