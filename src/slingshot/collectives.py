"""The six hooks of a Slurm switch plugin, as a Python class."""

from typing import Self

from slingshot.config import Config
from slingshot.core.service import Service
from slingshot.errors import Code, Refused
from slingshot.model import MAX_ID, MAX_WAIT_SECONDS, NEXT_STEP, Grant, StepRequest


class Collectives:
    """Keeps a Slurm cluster's reservations at the fabric manager. Safe for any number of threads.

        with Collectives(load_config()) as collectives:
            grant = collectives.setup_step(4711, 0, uid=1000, nodes=64)
            environment = collectives.step_environment(grant)
            ...
            collectives.release_step(grant.name, grant.step, uid=1000)
            collectives.release_job(4711)

    It stores nothing, and keeps its ledger in memory. Several instances and `slingshot-admin
    cleanup` may run at once. It must run as root or SlurmUser, and logs to the logger "slingshot".
    """

    def __init__(self, config: Config, *, _service: Service | None = None) -> None:
        self.config = config
        self._service = _service or Service(config)

    def start(self) -> None:
        """Starts the cleanup thread and the sending of releases. Waits for nobody."""
        self._service.start()

    def setup_step(
        self,
        job: int,
        step: int | str,
        *,
        uid: int,
        nodes: int,
        restart_hint: int = 0,
        timeout: float | None = None,
        addrs: int | None = None,
        wait: float = 0,
    ) -> Grant | None:
        """Returns the step's grant, or None if the step is below `hwcoll_num_nodes` or the site's
        rules give its job no collectives.

        The job's first step waits while the job is registered. `uid` must own the job; the
        caller vouches for it. `restart_hint` is srun's SLURM_RESTART_COUNT, if any.
        `addrs` asks for a quota, as --hwcoll-addrs does. The job's first grant fixes that, within
        the site's cap; if the grant has fewer, its `shortfall` says why.
        It returns within `timeout` seconds. Without one, failures are retried for 3 s and a slow
        answer is waited for.
        With `wait`, it first waits that many seconds for whatever waiting can mend, as srun does
        under --hwcoll=require. That needs `start`.
        Raises Refused, or TryAgain if Slurm or the fabric manager gave no usable answer.
        """
        if nodes < self._service.threshold(job, restart_hint):
            return None
        if addrs is not None and not (type(addrs) is int and 0 < addrs <= MAX_ID):
            raise Refused(Code.BAD_REQUEST, f"addrs must be a whole number from 1 to {MAX_ID}")
        if not 0 <= wait <= MAX_WAIT_SECONDS:
            raise Refused(Code.BAD_REQUEST, f"wait must be from 0 to {MAX_WAIT_SECONDS} seconds")
        if step == NEXT_STEP:
            raise Refused(Code.BAD_REQUEST, f'"{step}" is not a step id')
        request = StepRequest(job, str(step), uid, nodes, restart_hint, addrs=addrs or 0)
        try:
            if wait:
                return self._service.wait_for_grant(request, timeout, wait)
            return self._service.grant(request, timeout)
        except Refused as refusal:
            if refusal.code == Code.NO_QUOTA:
                return None
            raise

    @staticmethod
    def step_environment(grant: Grant | None) -> dict[str, str]:
        """The variables for the step's tasks. Remove any other of `VARIABLES` that they inherit."""
        return grant.environment() if grant else {}

    def release_step(self, name: str, step: int | str, *, uid: int) -> None:
        """Frees the step's addresses in the background. `name` is the grant's.

        Nothing is sent unless `uid` is the job's owner, root or SlurmUser.
        """
        self._service.release_step(name, str(step), uid)

    def release_job(self, job: int) -> None:
        """Has the job's record deleted in the background, once Slurm confirms that it has ended."""
        self._service.release_job(job)

    def stop(self, timeout: float = 5) -> None:
        """Sends the queued releases and stops the threads, waiting at most `timeout` seconds."""
        self._service.stop(timeout)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
