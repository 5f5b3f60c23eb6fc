"""The private cluster's slurm.conf."""

from pathlib import Path

from slingshot.sandbox.network import free_port

CPUS_PER_NODE = 16


def lines(
    directory: Path, name: str, nodes: list[str], auth: list[str], slurm_user: str, owner: str
) -> list[str]:
    """`auth` is the lines on authentication. `owner` runs slurmd."""
    node = f"NodeHostname=localhost NodeAddr=127.0.0.1 CPUs={CPUS_PER_NODE}"
    return [
        f"ClusterName={name}",
        "SlurmctldHost=localhost(127.0.0.1)",
        f"SlurmctldPort={free_port()}",
        f"SlurmUser={slurm_user}",
        f"SlurmdUser={owner}",
        *auth,
        # Never linuxproc. If a step fails early and is then signalled, that plugin signals the
        # descendants of process 0: everything on the machine.
        "ProctrackType=proctrack/pgid",
        # All nodes are this machine, so nothing may confine, measure or count its hardware.
        "TaskPlugin=task/none",
        "JobAcctGatherType=jobacct_gather/none",
        "SlurmdParameters=config_overrides",
        "SelectType=select/cons_tres",
        "SelectTypeParameters=CR_CPU",
        # Only the backfill scheduler starts heterogeneous jobs.
        "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,"
        "bf_interval=1",
        "KillWait=2",
        "MessageTimeout=5",
        "ReturnToService=2",
        "MpiDefault=none",
        "MailProg=/bin/true",
        f"StateSaveLocation={directory}/state",
        f"SlurmctldPidFile={directory}/state/slurmctld.pid",
        f"SlurmctldLogFile={directory}/state/slurmctld.log",
        f"SlurmdSpoolDir={directory}/%n",
        f"SlurmdPidFile={directory}/%n.pid",
        f"SlurmdLogFile={directory}/%n.log",
        f"PlugStackConfig={directory}/plugstack.conf",
        *(f"NodeName={each} {node} Port={free_port()}" for each in nodes),
        "PartitionName=main Nodes=ALL Default=YES State=UP",
    ]
