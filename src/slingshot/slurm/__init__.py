"""Asks Slurm what should exist. Internal."""

from slingshot.config import Config
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.owners import OwnerNames
from slingshot.slurm.source import Slurm

__all__ = ["Slurm", "connect"]


def connect(config: Config) -> Slurm:
    """The source of job state that `config` asks for."""
    if config.slurmrestd_url:
        from slingshot.slurm.restd import SlurmRestd  # `requests` is slow to import

        return SlurmRestd(config)
    source = SlurmCommands(owners=OwnerNames())
    source.needs_user_names = config.names_users
    return source
