"""Gives a step its job's token, registering the job at the fabric manager if need be."""

import threading
from collections.abc import Callable

from slingshot import policy
from slingshot.backoff import Gate
from slingshot.config import Config
from slingshot.core.leases import Leases
from slingshot.core.pool import Pool
from slingshot.errors import FabricError, Refused
from slingshot.fabric import MAX_REGISTRATIONS, Fabric
from slingshot.logs import Trouble, log, printable
from slingshot.model import Grant, Job, Record, RecordName, is_step_key, step_number
from slingshot.native.slots import Slot
from slingshot.sharing import SingleFlight
from slingshot.slurm import Slurm

CREATE_ATTEMPTS = 3
# Short, because every step that the closed gate turns away runs without collectives.
_MAX_PAUSE_SECONDS = 2
_TRIAL_PATIENCE_SECONDS = 0.2


class Grants:
    def __init__(
        self,
        config: Config,
        fabric: Fabric,
        slurm: Slurm,
        leases: Leases,
        pool: Pool,
        clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._fabric = fabric
        self._slurm = slurm
        self._leases = leases
        self._pool = pool
        self._registrations: SingleFlight[RecordName, str] = SingleFlight()
        self._connections = threading.Semaphore(MAX_REGISTRATIONS)
        self._trouble = Trouble("registering jobs", clock)
        self.gate = Gate(clock, _MAX_PAUSE_SECONDS, _TRIAL_PATIENCE_SECONDS)

    def from_lease(self, job: int, step: str, uid: int, restart_hint: int) -> Grant | None:
        """Never waits. None means that only `from_slurm` can tell."""
        cluster, number = self._slurm.known_cluster, step_number(step)
        # Without a step number, nothing would show that the job has been requeued.
        if number is None or not cluster or cluster.stock_plugin_active:
            return None
        slot = self._leases.claim(job, number, uid, restart_hint)
        if not slot:
            return None
        return self._grant(RecordName(cluster.name, job, slot.run), step, slot.token)

    def from_slurm(self, job: int, step: str, uid: int, restart_hint: int) -> Grant | None:
        """None means that the job is too small. Raises Refused or TryAgain."""
        self._check_settings(step)
        self.gate.check()
        with self._leases.look() as look:
            parts = self._running_job(job, uid)
            if sum(part.nodes for part in parts) < self._config.hwcoll_num_nodes:
                return None
            leader = policy.leader_of(parts)
            name = RecordName(self._slurm.cluster().name, leader.leader, leader.restarts)
            licensed = any(part.licensed for part in parts)
            token = self._registrations.run(name, lambda: self._register(name, licensed))
            number = step_number(step)
            if number is not None and not self._config.check_every_step:
                slot = Slot(name.job, name.run, uid, restart_hint, number, look.expiry, token)
                self._leases.put(look, slot)
        return self._grant(name, step, token)

    def is_registering(self, job: int) -> bool:
        return any(name.job == job for name in self._registrations.in_flight())

    def _check_settings(self, step: str) -> None:
        config = self._config
        if not is_step_key(step):
            raise Refused("bad_request", f'"{printable(step, 40)}" is not a step id')
        if config.hwcoll_addrs_per_job > config.pool_size:
            raise Refused(
                "impossible",
                f"a job's quota (hwcoll_addrs_per_job={config.hwcoll_addrs_per_job}) is larger "
                f"than the whole pool (pool_size={config.pool_size})",
            )
        if self._slurm.cluster().stock_plugin_active:
            raise Refused(
                "stock_plugin",
                "Slurm's own plugin also manages collectives here; "
                "take fm_url out of SwitchParameters in slurm.conf",
            )

    def _running_job(self, job: int, uid: int) -> Job:
        parts = self._slurm.job(job)
        if parts and (leader := policy.leader_of(parts).leader) != job:
            parts = self._slurm.job(leader)
        # One answer for both, so that a stranger learns nothing that PrivateData hides.
        if not parts or any(part.owner != uid for part in parts):
            raise Refused("not_owner", f"uid {uid} has no job {job}")
        if not policy.holds_nodes(parts) or any(p.state in policy.PENDING_STATES for p in parts):
            self._leases.drop(job)
            state = printable(policy.leader_of(parts).state)
            raise Refused("not_running", f"job {job} is not running ({state})")
        return parts

    def _register(self, name: RecordName, licensed: bool) -> str:
        try:
            with self._connections:
                record = self.gate.call(lambda: self._find_or_create(name, licensed))
            if not record.token:
                raise FabricError("the fabric manager sent no usable sessionToken", "no_token")
        except FabricError as error:
            self._trouble.report(error)
            if error.status == 507:
                raise Refused("pool_full", f"no multicast addresses are free: {error}") from None
            raise
        self._trouble.clear()
        return record.token

    def _find_or_create(self, name: RecordName, licensed: bool) -> Record:
        # Looking first means that a restart never depends on how a second POST is treated.
        if record := self._fabric.get(str(name)):
            return record
        with self._pool.room_for(name, licensed):
            record = self._create(name)
        log.info("registered %s with %d addresses", name, self._config.hwcoll_addrs_per_job)
        return record

    def _create(self, name: RecordName) -> Record:
        """Never rolls back: another daemon may have handed out the record's token already."""
        attempts = 0
        while True:
            attempts += 1
            try:
                record = self._fabric.create(str(name), self._config.hwcoll_addrs_per_job)
                return record if record.token else self._fabric.get(str(name)) or record
            except FabricError as error:
                if error.retry_after or error.status in (401, 403, 429):
                    raise
                if existing := self._fabric.get(str(name)):
                    return existing
                if attempts == CREATE_ATTEMPTS or error.timed_out:
                    raise
                unclear = error.outage or error.status in (0, 409, 500)
                # A plain "no" may mean that ended jobs still fill the pool.
                if not unclear and not self._pool.reclaim():
                    raise

    def _grant(self, name: RecordName, step: str, token: str) -> Grant:
        config = self._config
        return Grant(
            str(name),
            step,
            token,
            f"{config.fm_url}/fabric/collectives/multicasts",
            config.hwcoll_addrs_per_job,
            config.hwcoll_num_nodes,
            config.task_cacert,
        )
