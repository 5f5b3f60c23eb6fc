"""What the parts of the core share: the settings, the outside systems, and what is known."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from slingshot.concurrency.coalescing import MAX_QUERIES
from slingshot.concurrency.fan_out import Progress
from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.concurrency.workers import Workers
from slingshot.config import Config
from slingshot.core.bulk import Bulk
from slingshot.core.inventory import Inventory
from slingshot.core.ledger import Ledger
from slingshot.core.run import Runs
from slingshot.errors import Code, Refused
from slingshot.events import Events
from slingshot.fabric import Fabric
from slingshot.model import Cluster
from slingshot.slurm import Slurm, connect

_THREADS = 4 * MAX_QUERIES  # for surveys, counts, deletes and the sweep, each in a lane


class Pause(NamedTuple):
    """An administrator's pause, as for maintenance of the fabric manager: no job is registered."""

    reason: str
    since: float  # seconds since the epoch
    uid: int  # who gave the reason
    user: str = ""  # the same in words, such as "alice as root", if the command said it

    def refusal(self) -> Refused:
        return Refused(Code.PAUSED, f"an administrator has paused them: {self.reason}")


class Context:
    def __init__(
        self,
        config: Config,
        state_dir: Path | None,
        runtime: Runtime = SYSTEM,
        *,
        fabric: Fabric | None = None,
        slurm: Slurm | None = None,
        progress: Progress | None = None,
        leave_stragglers: bool = False,
    ) -> None:
        self.settings = config  # as they are written
        # Which stored pause is ours can change at the moment that Slurm names the cluster.
        self.find_pause: Callable[[], Pause | None] = lambda: None
        self.runtime = runtime
        self.events = Events()
        self.fabric = fabric = fabric or Fabric(config, self.events, runtime)
        self.slurm = slurm or connect(config)
        self.workers = Workers("reconcile", _THREADS, runtime, per_lane=MAX_QUERIES)
        self.bulk = Bulk(config, fabric, progress, runtime, leave_stragglers=leave_stragglers)
        self.runs = Runs(lambda: self.config, runtime.now)
        self.ledger = Ledger(state_dir, runtime)
        self.inventory = Inventory(fabric, self.bulk, self.ledger, self.runs, self.events, runtime)

    @property
    def pause(self) -> Pause | None:
        return self.find_pause()

    @property
    def is_trial(self) -> bool:
        return bool((cluster := self.slurm.known_cluster) and cluster.stock_plugin_active)

    @property
    def config(self) -> Config:
        """The settings in force. A reload replaces them, so read them once for each decision."""
        return self.settings.for_trial if self.is_trial else self.settings

    def threshold(self, job: int, run: int) -> int:
        """Raising hwcoll_num_nodes takes nothing from a run that has its record."""
        nodes, entry = self.config.hwcoll_num_nodes, self.ledger.entry_of(job, run)
        return min(nodes, entry.threshold) if entry else nodes

    def cluster(self, *, fresh: bool = False) -> Cluster:
        """Call it before using the ledger."""
        self.ledger.serve(cluster := self.slurm.cluster(fresh=fresh))
        highest = max(self.slurm.highest_id, self.ledger.highest_id)
        self.slurm.highest_id = self.ledger.highest_id = highest
        return cluster
