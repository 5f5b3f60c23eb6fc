"""Checks how much of the pool is reserved, and whether another cluster has our name."""

from collections import Counter
from contextlib import suppress

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, Status, Unavailable, failure, info, ok
from slingshot.config.state import state_path
from slingshot.core.context import Context
from slingshot.core.inventory import Inventory, Name
from slingshot.core.reconcile import Reconciler
from slingshot.errors import Namesake, TryAgain
from slingshot.model import cluster_of
from slingshot.text import printable

_NEARLY_FULL = 0.9  # as in the alert SlingshotFabricNearlyFull
_OWNERS_SHOWN = 3
_SEE_STATUS = "see who holds them with `slingshot-admin status`"


def check_namesake(facts: Facts) -> Finding:
    config = facts.fm_config()
    facts.require_slurm()
    reconciler = Reconciler(Context(config, state_path(config), slurm=facts.slurm))
    try:
        survey = facts.ask("the fabric manager", reconciler.survey)
    except TryAgain:
        raise Unavailable("needs an answer from the fabric manager, and Slurm's jobs") from None
    if not (strangers := [str(name) for name in sorted(survey.strangers)]):
        return ok(f"no record suggests another cluster that is called {survey.cluster}")
    namesake = Namesake(survey.cluster, len(strangers))
    detail = f"{namesake.problem}; one is {strangers[0]}"
    return failure(detail, namesake.remedy, {"records": strangers})


def pool_finding(facts: Facts, inventory: Inventory, names: set[Name]) -> Finding:
    """`names` is the fabric's listing. Records that are not read in time are left out."""
    config, held = facts.config, Counter[str | None]()
    with suppress(TryAgain):
        facts.ask("the fabric manager", lambda: inventory.read(names))
    for name in names:
        held[cluster_of(str(name))] += inventory.limit(name)
    size, reserved, unread = config.pool_size, held.total(), inventory.usage(names).unread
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
        return info(detail, remedy, data)
    else:
        return ok(detail, data=data)
    remedy = f"{_SEE_STATUS}; lower that cluster's quota, or limit it with pool_share"
    return Finding(status, detail, remedy, data)
