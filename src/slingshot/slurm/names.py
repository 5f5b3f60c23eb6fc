"""The partitions, QOS and accounts that a cluster has. Each function raises SlurmError."""

import re

from slingshot.errors import SlurmError
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.run import run_slurm
from slingshot.slurm.source import Slurm


def partitions(slurm: Slurm) -> set[str]:
    if isinstance(slurm, SlurmCommands):
        listing = run_slurm("scontrol", "--oneliner", "--all", "--local", "show", "partitions")
        return set(re.findall(r"(?m)^PartitionName=(\S+)", listing))
    from slingshot.slurm.restd import SlurmRestd  # `requests` is slow to import

    assert isinstance(slurm, SlurmRestd)
    try:
        return {str(partition["name"]) for partition in slurm.get("partitions")["partitions"]}
    except (KeyError, TypeError):
        raise SlurmError("slurmrestd sent a list of partitions that we cannot read") from None


def qos() -> set[str]:
    return _from_slurmdbd("qos", "Name")


def accounts() -> set[str]:
    return _from_slurmdbd("accounts", "Account")


def _from_slurmdbd(entity: str, field: str) -> set[str]:
    options = "--noheader", "--parsable2", "--readonly"
    return set(run_slurm("sacctmgr", *options, "list", entity, f"format={field}").splitlines())
