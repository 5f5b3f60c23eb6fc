"""Job state from squeue and scontrol."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial

from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.errors import SlurmError, SlurmSetupError
from slingshot.model import Cluster, Component, Job
from slingshot.slurm import steps as step_queries
from slingshot.slurm.conf import leading_number, show_config
from slingshot.slurm.framing import Row, squeue_rows
from slingshot.slurm.job_details import describe_job
from slingshot.slurm.licences import licence_totals, licences_held
from slingshot.slurm.listing import BadRow, unsigned
from slingshot.slurm.node_counts import node_count
from slingshot.slurm.owners import OwnerNames
from slingshot.slurm.run import (
    SQUEUE_JOBS,
    UNKNOWN_JOB,
    job_selection,
    unreadable,
)
from slingshot.slurm.source import Slurm, checked_cluster_name, locate_controllers, other_cluster

# A new field belongs in _TEXT, unless it is a number or one of Slurm's own words.
_PLAIN = (
    *("JobID", "HetJobID", "UserID", "State", "NumNodes", "RestartCnt", "EndTime", "Cluster"),
    "SubmitTime",
)
_TEXT = "Partition", "QOS", "Account", "Licenses"
_GIVEN_LICENCES = "LicensesAlloc"
_FIRST_WITH_GIVEN_LICENCES = "25.05"
_IDS = re.compile(r"(-?[0-9]{1,10})\|(?:(-?[0-9]{1,10}|N/A)\|)?")


class SlurmCommands(Slurm):
    def __init__(
        self,
        runtime: Runtime = SYSTEM,
        *,
        own_jobs_only: bool = False,
        owners: OwnerNames | None = None,
    ) -> None:
        """With `own_jobs_only` an ordinary user may ask, and absence proves nothing."""
        super().__init__(runtime)
        self._own_jobs_only = own_jobs_only
        self._owners = owners
        self._lists_given_licences = False
        self._boot_time = 0

    def expect_owner(self, uid: int) -> None:
        if self._owners and not self.needs_user_names:
            self._owners.look_up(uid)

    def ended_steps(
        self, steps: Mapping[int, set[int]], jobs: Mapping[int, Job]
    ) -> dict[int, set[int]]:
        return step_queries.ended_steps(steps, jobs, self._runtime)

    def steps_seen_running(self, job: Job) -> set[int]:
        return step_queries.live_steps(job.leader.id, job.parts) or set()

    def start_time(self, job: int) -> int | None:
        return describe_job(job).start_time

    def with_true_end(self, part: Component) -> Component:
        with suppress(SlurmError):
            if describe_job(part.id).suspend_time != part.end_time:
                return part
        return part._replace(end_time=None)

    def may_predate_settings(self, part: Component) -> bool:
        with suppress(SlurmError):
            if self._boot_time and (start := describe_job(part.id).start_time):
                return start <= self._boot_time
        return True

    def may_have_shrunk(self, part: Component) -> bool:
        return describe_job(part.id).was_resized

    def _read_cluster(self) -> Cluster:
        settings = self.known_settings = show_config()
        slurm_user = re.fullmatch(r".*\(([0-9]+)\)", settings.get("slurmuser", ""))
        if not slurm_user:
            raise SlurmError("scontrol show config does not name SlurmUser")
        admins = frozenset({0, int(slurm_user[1])})
        if os.geteuid() not in admins and not self._own_jobs_only:
            raise SlurmSetupError(
                f"uid {os.geteuid()} may not see all of Slurm's jobs, so it cannot tell which "
                "have ended",
                remedy=f"run this as root or as SlurmUser, {settings['slurmuser']}",
            )
        release = settings.get("slurm_version", "")
        self._lists_given_licences = release >= _FIRST_WITH_GIVEN_LICENCES
        # Since 23.11, `scontrol reconfigure` restarts slurmctld too.
        self._boot_time = leading_number(settings["boot_time"])
        next_id = leading_number(settings["next_job_id"])
        return Cluster(
            checked_cluster_name(settings.get("clustername", "")),
            admins,
            settings.is_trial,
            controllers=_controllers(settings),
            issued_ids=range(leading_number(settings["firstjobid"]), next_id) if next_id else None,
            kill_seconds=leading_number(settings["killwait"])
            + leading_number(settings["unkillablesteptimeout"]),
            stock_threshold=settings.stock_threshold,
        )

    def _read_licences(self) -> int:
        return licence_totals().total()

    def _read_components(self, ids: Collection[int]) -> Iterator[Component | BadRow]:
        cluster = self.cluster().name
        for row, fields, framed in self._list_jobs(ids):
            if fields and (home := fields["Cluster"]).lower() != cluster:
                yield _bad_row(row, other_cluster(home, cluster))
            elif fields and (part := _component(fields, self._owners)):
                yield part
            else:
                # What follows the plain fields differs in each query, and would flood the log.
                shown = "|".join(row.split("|")[: len(_PLAIN)])
                problem = unreadable("squeue", shown)
                yield _bad_row(row, problem) if framed else BadRow(problem)

    def _list_jobs(self, ids: Collection[int]) -> Iterator[Row]:
        query = partial(
            squeue_rows,
            *SQUEUE_JOBS,
            *job_selection(ids),
            plain=_PLAIN,
            empty_if=UNKNOWN_JOB if len(ids) == 1 else None,
        )
        text = (*_TEXT, "UserName") if self.needs_user_names else _TEXT
        if self._lists_given_licences:
            try:
                return query(text=(*text, _GIVEN_LICENCES))
            except SlurmError as error:
                if _GIVEN_LICENCES not in str(error):
                    raise
                self._lists_given_licences = False  # mid-upgrade, squeue is older than slurmctld
        return query(text=text)


def _controllers(settings: Mapping[str, str]) -> dict[str, str]:
    """Slurm shows each as HOST or HOST(ADDRESS), and their port alone or as a range."""
    port = settings.get("slurmctldport", "").partition("-")[0]
    hosts = (value for key, value in settings.items() if key.startswith("slurmctldhost["))
    return locate_controllers((host.rpartition("(")[2].rstrip(")") for host in hosts), port)


def _component(fields: Mapping[str, str], owners: OwnerNames | None) -> Component | None:
    leader, end = fields["HetJobID"], fields["EndTime"]
    try:
        job, owner = unsigned(fields["JobID"]), unsigned(fields["UserID"])
        state, restarts = fields["State"], int(fields["RestartCnt"])
        return Component(
            job,
            job if leader == "N/A" else unsigned(leader),
            owner,
            state,
            node_count(fields["NumNodes"].partition("-")[0]),
            restarts,
            int(end) or None if end.isdecimal() else None,
            licences_held(fields["Licenses"], fields.get(_GIVEN_LICENCES), state, restarts),
            leader != "N/A",
            _name(fields["Partition"]),
            _name(fields["QOS"]),
            _name(fields["Account"]),
            fields.get("UserName") or (owners.get(owner) if owners else ""),
            int(fields["SubmitTime"]),
        )
    except ValueError:
        return None


def _name(text: str) -> str:
    return "" if text == "(null)" else text


def _bad_row(row: str, problem: SlurmError) -> BadRow:
    ids = _IDS.match(row)
    if not ids:
        return BadRow(problem)
    leader = ids[1] if ids[2] == "N/A" else ids[2]
    return BadRow(problem, unsigned(ids[1]), unsigned(leader) if leader else None)
