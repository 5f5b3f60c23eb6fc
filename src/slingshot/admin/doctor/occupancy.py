"""Checks how much of the pool is reserved, by every cluster on the fabric."""

import time
from collections import Counter
from contextlib import suppress

from slingshot.admin.doctor.background import Background
from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, Status, ok
from slingshot.core.bulk import Bulk
from slingshot.errors import TryAgain
from slingshot.fabric import Fabric
from slingshot.model import cluster_of
from slingshot.text import printable

CHECK = "fm.pool"
_NEARLY_FULL = 0.9  # as in the alert SlingshotFabricNearlyFull
_OWNERS_SHOWN = 3
_SEE_STATUS = "see who holds them with `slingshot-admin status`"


def pool_finding(facts: Facts, fabric: Fabric, names: list[str]) -> Finding:
    """`names` is the fabric's listing."""
    config, limits = facts.config, _read_limits(facts, fabric, names)
    held = Counter[str | None]()
    for name, limit in limits.items():
        held[cluster_of(name)] += limit
    size, reserved, unread = config.pool_size, held.total(), len(names) - len(limits)
    data = {"size": size, "reserved": reserved, "records": len(names), "unread_records": unread}
    detail = f"{reserved:,} of the fabric's {size:,} addresses are reserved"
    if reserved:
        largest = (+held).most_common(_OWNERS_SHOWN)
        owners = (f"{n:,} by {printable(owner or 'other schedulers', 40)}" for owner, n in largest)
        detail += f" ({', '.join(owners)})"
    if unread:
        detail += f", not counting {unread:,} record(s) that could not be read"

    quota, status = config.hwcoll_addrs_per_job, Status.WARNING
    if reserved and size - reserved < quota <= size:
        detail += f", so a new job's {quota} do not fit"
        # Our own jobs end and make room, whereas another cluster's may stay for good.
        with suppress(TryAgain):
            if size - (reserved - held[facts.cluster().name]) < quota:
                status = Status.FAILURE
    elif reserved > _NEARLY_FULL * size:
        detail += f", so only {max(size - reserved, 0):,} are free"
    elif unread:
        remedy = f"{_SEE_STATUS}, which waits longer and gives the cause"
        return Finding(CHECK, Status.INFO, detail, remedy, data)
    else:
        return ok(CHECK, detail, data)
    remedy = f"{_SEE_STATUS}; lower that cluster's quota, or limit it with pool_share"
    return Finding(CHECK, status, detail, remedy, data)


def _read_limits(facts: Facts, fabric: Fabric, names: list[str]) -> dict[str, int]:
    """The quotas of the records that can be read within doctor's time-out."""
    seconds, limits = facts.options.timeout, dict[str, int]()
    deadline = time.monotonic() + seconds

    def read(name: str) -> None:
        if time.monotonic() < deadline:
            record = fabric.get(name)
            limits[name] = record.limit if record else 0

    bulk = Bulk(facts.config, fabric)
    with suppress(TryAgain):
        Background(lambda: bulk.each("GET", read, names), "the fabric manager", seconds).result()
    return limits.copy()
