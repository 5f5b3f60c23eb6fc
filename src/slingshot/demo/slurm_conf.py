"""The private cluster's slurm.conf."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

CPUS_PER_NODE = 16

_FIXED = {
    "SlurmctldHost": "localhost(127.0.0.1)",
    "AuthType": "auth/munge",
    # All nodes are this machine, so nothing may confine, measure or count its hardware.
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "JobAcctGatherType": "jobacct_gather/none",
    "SlurmdParameters": "config_overrides",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    # Only the backfill scheduler starts heterogeneous jobs.
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,"
    "bf_interval=1",
    "KillWait": "2",
    "MessageTimeout": "5",
    "ReturnToService": "2",
    "MpiDefault": "none",
    "MailProg": "/bin/true",
}
_REPEATABLE = {"nodename", "partitionname", "include"}
_LISTS = {"slurmctldparameters", "prologflags", "schedulerparameters", "slurmdparameters"}


def render(
    directory: Path, settings: Mapping[str, object], node_ports: Sequence[int], extra: Iterable[str]
) -> str:
    """A line of `extra` replaces our value for its key, or adds to it where that is a list."""
    values = {
        **_FIXED,
        "StateSaveLocation": directory / "state",
        "SlurmctldPidFile": directory / "state/slurmctld.pid",
        "SlurmctldLogFile": directory / "state/slurmctld.log",
        "SlurmdSpoolDir": directory / "%n",
        "SlurmdPidFile": directory / "%n.pid",
        "SlurmdLogFile": directory / "%n.log",
        "PlugStackConfig": directory / "plugstack.conf",
        **settings,
    }
    single = {key.lower(): f"{key}={value}" for key, value in values.items()}
    repeated = [
        f"NodeName=n{number} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} "
        f"CPUs={CPUS_PER_NODE}"
        for number, port in enumerate(node_ports, start=1)
    ]
    repeated += [
        "PartitionName=main Nodes=ALL Default=YES State=UP",
        "PartitionName=hidden Nodes=ALL Hidden=YES State=UP",
    ]
    for line in extra:
        key, _, value = line.partition("=")
        key = key.strip().lower()
        if key in _REPEATABLE or not value:
            repeated.append(line)
        elif key in _LISTS and key in single:
            single[key] += f",{value.strip()}"
        else:
            single[key] = line
    return "\n".join([*single.values(), *repeated, ""])
