"""Chooses the `auth` of the plugin's line and the samples."""

from pathlib import Path
from typing import NamedTuple

from slingshot.config import Config
from slingshot.errors import AuthError
from slingshot.model import Auth
from slingshot.protocol.auth import try_out
from slingshot.slurm.auth_type import auth_of_this_host


class Choice(NamedTuple):
    auth: Auth
    warning: str | None = None


def choose(config_file: Path, config: Config, slurm_prefix: Path | None) -> Choice:
    """Goes by Slurm's AuthType, unless that would cut off a daemon that works with the other."""
    theirs = auth_of_this_host(slurm_prefix) or config.auth[0]
    if theirs in config.auth or not config_file.exists():
        return Choice(theirs)
    (ours,) = config.auth
    clash = f"Slurm has AuthType=auth/{theirs}, but {config_file} has auth={ours}"
    try:
        try_out(ours, config.munge_socket)
    except AuthError:
        return Choice(theirs, f"{clash}, which does not work here; set auth={theirs} in it")
    remedy = f"to change over, set auth={ours},{theirs} in it and run install again"
    return Choice(ours, f"{clash}, so the line keeps to that; {remedy}")
