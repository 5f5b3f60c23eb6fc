"""Job state from squeue and scontrol."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from slingshot.errors import SlurmError
from slingshot.model import LICENCE, Cluster, Component, Job
from slingshot.slurm import steps as step_queries
from slingshot.slurm.run import (
    MAX_NAMED_ID,
    SQUEUE_JOBS,
    UNKNOWN_JOB,
    describe_job,
    run_slurm,
    show_config,
    unreadable,
)
from slingshot.slurm.source import Slurm, checked_cluster_name, holds_licence

# Licenses comes last, because it may itself contain "|".
_FIELDS = (
    "JobID:|,HetJobID:|,UserID:|,State:|,NumNodes:|,RestartCnt:|,EndTime:|,Cluster:|,Licenses:"
)
_ROW = re.compile(
    r"([0-9]+)\|([0-9]+|N/A)\|(-?[0-9]+)\|([^|]+)\|([0-9]+)[^|]*\|([0-9]+)\|([^|]*)\|([^|]*)\|(.*)"
)
# Beyond this, squeue --jobs takes too long to filter.
_MAX_NAMED_JOBS = 200


class SlurmCommands(Slurm):
    def __init__(self, *, own_jobs_only: bool = False) -> None:
        """With `own_jobs_only` an ordinary user may ask, and absence proves nothing."""
        super().__init__()
        self._own_jobs_only = own_jobs_only

    def ended_steps(
        self, steps: Mapping[int, set[int]], jobs: Mapping[int, Job]
    ) -> dict[int, set[int]]:
        return step_queries.ended_steps(steps, jobs)

    def with_true_end(self, part: Component) -> Component:
        with suppress(SlurmError):
            if f" SuspendTime={part.end_time} " not in describe_job(part.id):
                return part
        return part._replace(end_time=None)

    def _read_cluster(self) -> Cluster:
        settings = show_config()
        slurm_user = re.fullmatch(r".*\(([0-9]+)\)", settings.get("slurmuser", ""))
        if not slurm_user:
            raise SlurmError("scontrol show config does not name SlurmUser")
        admins = frozenset({0, int(slurm_user[1])})
        if os.geteuid() not in admins and not self._own_jobs_only:
            raise SlurmError(
                f"uid {os.geteuid()} may not see all of Slurm's jobs, so it cannot tell which have "
                f"ended; run this as root or as SlurmUser, {settings['slurmuser']}"
            )
        stock = re.search(r"(?i)(?:^|,)\s*fm_url=", settings.get("switchparameters", ""))
        return Cluster(checked_cluster_name(settings.get("clustername", "")), admins, bool(stock))

    def _read_licences(self) -> int:
        listing = run_slurm("scontrol", "--oneliner", "show", "licenses")
        match = re.search(rf"(?m)^LicenseName={LICENCE} Total=([0-9]+)", listing)
        return int(match[1]) if match else 0

    def _read_components(self, ids: Collection[int]) -> Iterator[Component]:
        cluster = self.cluster()
        argv = [*SQUEUE_JOBS, f"--Format={_FIELDS}"]
        if 0 < len(ids) <= _MAX_NAMED_JOBS and max(ids) <= MAX_NAMED_ID:
            argv.append("--jobs=" + ",".join(map(str, ids)))
        unknown_id = UNKNOWN_JOB if len(ids) == 1 else None
        for line in run_slurm(*argv, empty_if=unknown_id).splitlines():
            row = _ROW.fullmatch(line)
            if not row:
                raise unreadable("squeue", line)
            job, leader, owner, state, nodes, restarts, end, home, licences = row.groups()
            if home != cluster.name:
                self._check_cluster(home)
            yield Component(
                int(job),
                int(job if leader == "N/A" else leader),
                int(owner) % 2**32,  # before 26.05, squeue prints a uid as signed
                state,
                int(nodes),
                int(restarts),
                int(end) or None if end.isdecimal() else None,
                holds_licence(licences),
            )
