"""Checks that the quotas and the licences suit the pool, and the cluster's size."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.findings import Finding, Outcome, Unavailable, failure, info, ok, warning
from slingshot.admin.sizing import TYPICAL_MAX_ADDRS, advised_quota
from slingshot.config import Config
from slingshot.core.shares import capacity
from slingshot.model import LICENCE
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.nodes import count_by_state

_MAX_QUOTAS_SHOWN = 20


def check_quota(facts: Facts) -> Finding:
    config = facts.config
    quota, pool = config.hwcoll_addrs_per_job, capacity(config)
    limit = f"{'pool_share' if pool < config.pool_size else 'pool_size'}={pool}"
    most = config.hwcoll_max_addrs_per_job or 0
    large = [rule for rule in config.rules if rule.max_addrs > pool]
    if quota > pool:
        whom = "a job that matches no rule" if config.rules else "every job"
        detail = f"hwcoll_addrs_per_job={quota} is above {limit}, so {whom} is refused"
        return failure(detail, "lower hwcoll_addrs_per_job")
    if config.why_disabled or quota > (share := facts.share()):
        raise Unavailable("nothing is granted")
    if large or most > pool:
        what = f"rule {large[0].name} ({large[0].place})" if large else "hwcoll_max_addrs_per_job"
        detail = f"{what} allows a quota above {limit}, and a job with that is refused"
        return warning(detail, f"lower it to {pool} or less")
    if quota:
        return ok(f"{share} addresses serve {share // quota} job(s) at once")
    return ok(f"every rule's quota fits in {limit}")


def check_sizing(facts: Facts) -> Outcome:
    nodes = _ask_about_pool(facts, lambda: sum(count_by_state(facts.slurm).values()))
    if nodes < (least := facts.config.hwcoll_num_nodes):
        detail = f"no job can reach hwcoll_num_nodes={least} on a cluster of {nodes} nodes"
        return warning(detail, "lower hwcoll_num_nodes")
    if facts.is_trial():
        return ok("in a trial, only jobs that ask are served, and only from our share")
    return sizing_findings(facts.config, nodes, facts.options.jobs_per_node)


def sizing_findings(config: Config, nodes: int, sharing: int) -> Iterator[Finding]:
    """For a machine that is full of the smallest jobs that get each quota."""
    quota, pool, least = config.hwcoll_addrs_per_job, capacity(config), config.hwcoll_num_nodes

    def at_once(size: int) -> int:
        return max(nodes // size, 1) * sharing

    def advice(size: int) -> int | None:
        return advised_quota(size, pool, lambda room: room // at_once(size))

    def lower(name: str, size: int) -> str:
        return f"lower {name} to {advice(size)}, or " if advice(size) else ""

    fits = pool // at_once(least)
    data = {"nodes": nodes, "max_addrs_per_job": fits, "advised_quota": advice(least)}
    # Jobs that match a rule with MinNodes are fewer and larger, so each can have more.
    sized = [(rule, max(rule.min_nodes, least)) for rule in config.rules]
    quotas = [("hwcoll_addrs_per_job", quota, least, "hwcoll_num_nodes")]
    quotas += [(f"rule {r.name}'s Addrs", r.addrs, size, "its MinNodes") for r, size in sized]
    # A typical quota passes at any threshold: larger jobs use it, and it wastes little.
    found = [
        warning(
            f"{name}={addrs} is more than a job of {size} nodes can use: each address is a "
            "tree that needs a root of its own, and HPE finds that jobs use fewer than 16",
            f"{lower('it', size)}raise {threshold}",
        )
        for name, addrs, size, threshold in quotas
        if addrs >= size and addrs > TYPICAL_MAX_ADDRS
    ][:_MAX_QUOTAS_SHOWN]
    full = f"{at_once(least)} job(s) of {least} nodes, {sharing} on each node"
    if quota > fits:
        enough = nodes // (pool // (quota * sharing) + 1) + 1
        remedy = lower("hwcoll_addrs_per_job", least)
        remedy += f"raise hwcoll_num_nodes to {enough}, or " if enough <= nodes else ""
        detail = f"a quota of {quota} can empty the pool of {pool}: the machine holds {full}"
        found.append(warning(detail, f"{remedy}queue jobs for a {LICENCE} licence"))
    elif not found:
        detail = f"a quota of {quota} cannot empty the pool of {pool}: the machine holds {full}"
        advised = f"; the advised quota is {advice(least)}" if advice(least) else ""
        found.append(ok(detail + advised))
    yield from (finding._replace(data=data) for finding in found)
    greedy = [rule.name for rule, size in sized if rule.addrs * at_once(size) > pool]
    if greedy and quota <= fits:
        detail = f"a machine full of the jobs of rule {greedy[0]} would empty the pool"
        remedy = "see with `slingshot-admin plan` whether real jobs come near that"
        yield info(detail, remedy)


def check_licences(facts: Facts) -> Iterator[Finding]:
    quota, pool = facts.config.hwcoll_addrs_per_job, facts.share()
    count = _ask_about_pool(facts, facts.slurm.licences)
    promised = f"{count} {LICENCE} licence(s) promise {count * quota} of {pool} addresses"
    if count * quota > pool:
        remedy = f"set Licenses={LICENCE}:{pool // quota} or fewer in slurm.conf"
        remedy += ", or raise pool_share for the trial" if facts.is_trial() else ""
        yield warning(f"{promised}, so a licensed job can be refused", remedy)
    elif count and not quota:
        remedy = "set hwcoll_addrs_per_job to what one licence should stand for"
        yield warning(f"{promised}, so waiting for one is of no use", remedy)
    else:
        yield ok(promised if count else f"Slurm has no {LICENCE} licences")
    if count:
        with suppress(Unavailable):
            yield from preemption_findings(facts.slurm_settings())


def preemption_findings(settings: SlurmConf) -> Iterator[Finding]:
    preempts = settings["preempttype"] not in ("", "preempt/none")
    if not preempts or "reclaim_licenses" in settings["preemptparameters"].lower():
        return
    detail = f"a job that waits for a {LICENCE} licence does not preempt the jobs that hold them"
    remedy = "set PreemptParameters=reclaim_licenses in slurm.conf"
    if "preemptparameters" in settings:
        yield warning(detail, remedy)
    else:
        yield info(detail, f"with Slurm 23.02 or later, {remedy}")


def _ask_about_pool(facts: Facts, question: Callable[[], int]) -> int:
    if facts.config.why_disabled or facts.config.hwcoll_addrs_per_job > facts.share():
        raise Unavailable("nothing is granted")
    facts.require_slurm()
    return facts.ask("Slurm", question)
