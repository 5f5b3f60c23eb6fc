"""Asks the cluster's daemons how they are, on behalf of a daemon or of cron."""

import os
from collections.abc import Sequence

from slingshot.config import Address, Config
from slingshot.model import Cluster
from slingshot.protocol.client import Client
from slingshot.protocol.discovery import local_daemon
from slingshot.protocol.health import Answer, ask_all


def ask_peers(config: Config, cluster: Cluster | None, servers: Sequence[Address]) -> list[Answer]:
    """All daemons have one slingshot.conf, and run as root or SlurmUser."""
    user = max(cluster.admin_uids) if cluster else os.geteuid()
    settings = local_daemon(config)._replace(server=tuple(servers), daemon_user=str(user))
    return ask_all(Client(settings, cluster.name if cluster else ""), "status")


def is_serving(answer: Answer) -> bool:
    """Whether that daemon knows of nothing that would keep it from registering a job."""
    told = answer.document
    return bool(told) and not (told.get("pause") or told.get("fm_error") or told["disabled"])
