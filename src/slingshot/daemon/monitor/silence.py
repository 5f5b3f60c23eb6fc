"""Notices large steps that ask no daemon, as when the login nodes have lost the plugin.

Slurm does not show --hwcoll=off, so one such step proves nothing. What is counted is the different
users who run one while no request at all arrives.
"""

import math
from collections.abc import Callable
from contextlib import suppress

from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.core.service import Service
from slingshot.errors import SlurmError
from slingshot.model import Mode, RecordName
from slingshot.slurm import large_steps
from slingshot.slurm.plugstack import PluginSettings

SWEEPS_PER_CHECK = 10
JOBS_PER_CHECK = 4
MAX_USERS = 10  # more would prove nothing new, so Slurm is not asked further
# Or else a site's few users of --hwcoll=off would add up over a quiet month.
REMEMBER_SECONDS = 6 * 3600


class Silence:
    def __init__(
        self,
        service: Service,
        requests: Callable[[], float],
        plugin: Callable[[], PluginSettings],
        runtime: Runtime = SYSTEM,
    ) -> None:
        """`requests` counts the requests for a grant so far."""
        self._service = service
        self._requests = requests
        self._plugin = plugin
        self._runtime = runtime
        self._requests_before = 0.0
        self._records_before: set[RecordName] = set()
        self._quiet_since = math.inf
        self._users: dict[int, float] = {}  # by uid, when we saw their step

    def period(self) -> float:
        return SWEEPS_PER_CHECK * self._service.config.cleanup_period

    @property
    def users(self) -> int:
        """Falls to 0 with the first request, without waiting for the next check."""
        return len(self._users) if self._requests() == self._requests_before else 0

    def check(self) -> None:
        """Asks Slurm nothing while requests arrive, else at most 1 + JOBS_PER_CHECK questions."""
        config, plugin, now = self._service.config, self._plugin(), self._runtime.wall_time()
        requests, records = self._requests(), self._service.sweeper.ours
        # A new record shows that a step has asked some daemon, if not this one.
        heard = requests != self._requests_before or records - self._records_before
        is_trial = (cluster := self._service.cluster) and cluster.stock_plugin_active
        is_off = config.why_disabled or is_trial or plugin.default is Mode.OFF
        if heard or is_off or config.slurmrestd_url:  # which lists no steps
            self._users, self._quiet_since = {}, math.inf
        elif self._quiet_since == math.inf:
            # A whole period after the last request, so slurmctld's clock may be that far ahead.
            self._quiet_since = now
        else:
            self._users = {u: t for u, t in self._users.items() if now - t < REMEMBER_SECONDS}
            with suppress(SlurmError):  # the sweep reports Slurm's failures
                self._look_for_steps(max(config.hwcoll_num_nodes, plugin.min_nodes), now)
        self._requests_before, self._records_before = requests, records

    def _look_for_steps(self, min_nodes: int, now: float) -> None:
        if len(self._users) >= MAX_USERS:
            return
        served = {name.job for name in self._service.sweeper.ours}
        jobs_by_user: dict[int, list[int]] = {}
        for job, uid in large_steps.running_jobs(min_nodes).items():
            if uid not in self._users and job not in served:
                jobs_by_user.setdefault(uid, []).append(job)
        # Drawn by user, so that one user's thousand jobs do not hide the others'.
        random = self._runtime.random
        for uid in random.sample(list(jobs_by_user), min(len(jobs_by_user), JOBS_PER_CHECK)):
            with suppress(SlurmError):  # the job may just have ended
                started = large_steps.latest_start(random.choice(jobs_by_user[uid]), min_nodes)
                if started > self._quiet_since:
                    self._users[uid] = now
