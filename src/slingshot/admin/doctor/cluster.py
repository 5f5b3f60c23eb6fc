"""Checks Slurm's side: that we see all jobs, its settings, and that the pool suits its size."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from slingshot.admin.doctor import switch
from slingshot.admin.doctor.background import Background
from slingshot.admin.doctor.facts import Facts, Unavailable
from slingshot.admin.epilog import notify_calls
from slingshot.admin.findings import Finding, Status, failure, from_error, ok, warning
from slingshot.admin.sizing import TYPICAL_MAX_ADDRS, most_useful_addrs
from slingshot.config import Config
from slingshot.core.shares import capacity
from slingshot.errors import TryAgain
from slingshot.model import LICENCE, Auth
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.nodes import count_by_state
from slingshot.slurm.plugstack import NOTIFY, parse_servers

_MAX_QUOTAS_SHOWN = 20


def check_jobs(facts: Facts) -> Iterator[Finding]:
    url = facts.config.slurmrestd_url
    try:
        cluster = facts.cluster()
        Background(lambda: facts.slurm.jobs(()), "Slurm", facts.options.timeout).result()
    except TryAgain as error:
        remedy = "check slurmrestd_url and slurmrestd" if url else "check with `scontrol ping`"
        yield from_error("slurm.jobs", error, f"{remedy} that slurmctld is up and reachable")
    else:
        yield ok("slurm.jobs", f"{url or 'squeue'} shows us all jobs of cluster {cluster.name}")


def check_stock_plugin(facts: Facts) -> Iterator[Finding]:
    # slurmrestd does not tell, so this takes scontrol whatever the source of job state is.
    facts.slurm_settings()
    source = SlurmCommands(own_jobs_only=True)
    if Background(source.cluster, "scontrol", facts.options.timeout).result().stock_plugin_active:
        yield failure(
            "slurm.stock_plugin",
            "SwitchParameters sets fm_url, so Slurm's own plugin manages collectives too",
            "take fm_url out of SwitchParameters, and restart every slurmd and then slurmctld",
        )
    else:
        yield ok("slurm.stock_plugin", "SwitchParameters does not set fm_url")


def check_epilog(facts: Facts) -> Iterator[Finding]:
    if switch.is_selected(facts):
        yield ok("slurm.epilog", f"none is needed: {switch.SWITCH_TYPE} reports each job's end")
        return
    hints = notify_calls(facts.slurm_settings())
    if not hints:
        yield Finding(
            "slurm.epilog",
            Status.INFO,
            f"found no {NOTIFY} in EpilogSlurmctld; without it a record waits for the next sweep",
            f"optional: call {NOTIFY} from EpilogSlurmctld to free addresses at once",
        )
        return
    program, words = hints[0]
    if differences := _differences_from_plugin(facts, words):
        yield warning(
            "slurm.epilog",
            f"{program} calls {NOTIFY} unlike the plugin's line, so its hint may be lost "
            "and records wait for the next sweep",
            f"in {program}, {' and '.join(differences)}, unless it is meant to differ",
        )
    else:
        yield ok("slurm.epilog", f"{program} tells the daemon of each job's end")


def _differences_from_plugin(facts: Facts, words: str) -> list[str]:
    """The changes that would make the hint go where srun's requests go."""
    try:
        wanted = facts.plugin_settings()
    except Unavailable:
        return []
    if "$" in words or "`" in words:
        return []  # only the shell knows the values
    given = dict(re.findall(r"(\w+)=[\"']?([^\s\"';&|]*)", words))
    changes = []
    if set(parse_servers(given.get("server", "")) or ()) != set(wanted.server):
        changes.append(f"set server={','.join(map(str, wanted.server))}")
    if given.get("auth", Auth.MUNGE) != wanted.auth:
        changes.append(f"set auth={wanted.auth}")
    if wanted.auth is Auth.MUNGE and wanted.munge_socket and "munge_socket" not in given:
        changes.append(f"add munge_socket={wanted.munge_socket}")
    return changes


def check_quota(facts: Facts) -> Iterator[Finding]:
    config = facts.config
    quota, pool, limit = config.hwcoll_addrs_per_job, *_pool_of(config)
    most = config.hwcoll_max_addrs_per_job or 0
    large = [rule for rule in config.rules if rule.max_addrs > pool]
    if quota > pool:
        whom = "a job that matches no rule" if config.rules else "every job"
        detail = f"hwcoll_addrs_per_job={quota} is above {limit}, so {whom} is refused"
        yield failure("pool.quota", detail, "lower hwcoll_addrs_per_job")
    elif config.why_disabled:
        raise Unavailable("nothing is granted")
    elif large or most > pool:
        what = f"rule {large[0].name} ({large[0].place})" if large else "hwcoll_max_addrs_per_job"
        detail = f"{what} allows a quota above {limit}, and a job with that is refused"
        yield warning("pool.quota", detail, f"lower it to {pool} or less")
    elif quota:
        yield ok("pool.quota", f"{pool} addresses serve {pool // quota} job(s) at once")
    else:
        yield ok("pool.quota", f"every rule's quota fits in {limit}")


def _pool_of(config: Config) -> tuple[int, str]:
    """The addresses that this cluster may have, and the setting that says so."""
    pool = capacity(config)
    return pool, f"{'pool_share' if pool < config.pool_size else 'pool_size'}={pool}"


def check_sizing(facts: Facts) -> Iterator[Finding]:
    config, sharing = facts.config, facts.options.jobs_per_node
    quota, pool, least = config.hwcoll_addrs_per_job, _pool_of(config)[0], config.hwcoll_num_nodes
    nodes = _ask_about_pool(facts, lambda: sum(count_by_state(facts.slurm).values()))
    if nodes < least:
        detail = f"no job can reach hwcoll_num_nodes={least} on a cluster of {nodes} nodes"
        yield warning("pool.sizing", detail, "lower hwcoll_num_nodes")
        return
    fits = pool * least // (nodes * sharing)
    data = {"nodes": nodes, "max_addrs_per_job": fits}
    formula = f"{pool} / ({nodes} nodes / {least}) / {sharing} job(s) per node = {fits}"
    useless = list(_more_than_jobs_can_use(config))
    yield from (finding._replace(data=data) for finding in useless[:_MAX_QUOTAS_SHOWN])
    if quota <= fits:
        if not useless:
            detail = f"a quota of {quota} cannot empty the pool, which has room for {formula}"
            yield ok("pool.sizing", detail, data)
        # Jobs that match a rule with MinNodes are fewer, so each can have more.
        sizes = ((rule, max(rule.min_nodes, least)) for rule in config.rules)
        greedy = [rule.name for rule, size in sizes if rule.addrs * nodes * sharing > pool * size]
        if greedy:
            detail = f"a machine full of the jobs of rule {greedy[0]} would empty the pool"
            remedy = "see with `slingshot-admin plan` whether real jobs come near that"
            yield Finding("pool.sizing", Status.INFO, detail, remedy)
        return
    enough = -(-quota * nodes * sharing // pool)
    remedies = [f"lower hwcoll_addrs_per_job to {min(fits, _most_sensible(least))}"] if fits else []
    remedies += [f"raise hwcoll_num_nodes to {enough}"] if enough <= nodes else []
    remedies += [f"make jobs queue for a {LICENCE} licence"]
    detail = f"a full machine can empty the pool: a quota of {quota} is above {formula}"
    yield Finding("pool.sizing", Status.WARNING, detail, ", or ".join(remedies), data)


def _more_than_jobs_can_use(config: Config) -> Iterator[Finding]:
    least = config.hwcoll_num_nodes
    quotas = [("hwcoll_addrs_per_job", config.hwcoll_addrs_per_job, least, "hwcoll_num_nodes")]
    quotas += [
        (f"rule {rule.name}'s Addrs", rule.addrs, max(rule.min_nodes, least), "its MinNodes")
        for rule in config.rules
    ]
    for name, quota, nodes, threshold in quotas:
        if quota > _most_sensible(nodes):
            yield warning(
                "pool.sizing",
                f"{name}={quota} is more than a job of {nodes} nodes can use: each address is a "
                "tree that needs a root of its own, and HPE finds that jobs use fewer than 16",
                f"lower it to {_most_sensible(nodes)} or less, or raise {threshold}",
            )


def _most_sensible(nodes: int) -> int:
    """A typical quota passes at any threshold: larger jobs use it, and it wastes little."""
    return max(most_useful_addrs(nodes), TYPICAL_MAX_ADDRS)


def check_licences(facts: Facts) -> Iterator[Finding]:
    quota, pool = facts.config.hwcoll_addrs_per_job, _pool_of(facts.config)[0]
    count = _ask_about_pool(facts, facts.slurm.licences)
    promised = f"{count} {LICENCE} licence(s) promise {count * quota} of {pool} addresses"
    if count * quota > pool:
        remedy = f"set Licenses={LICENCE}:{pool // quota} or fewer in slurm.conf"
        yield warning("pool.licences", f"{promised}, so a licensed job can be refused", remedy)
    elif count and not quota:
        remedy = "set hwcoll_addrs_per_job to what one licence should stand for"
        yield warning("pool.licences", f"{promised}, so waiting for one is of no use", remedy)
    else:
        yield ok("pool.licences", promised if count else f"Slurm has no {LICENCE} licences")
    if count:
        with suppress(Unavailable):
            yield from preemption_findings(facts.slurm_settings())


def preemption_findings(settings: Mapping[str, str]) -> Iterator[Finding]:
    preempts = settings.get("preempttype", "") not in ("", "(null)", "preempt/none")
    if not preempts or "reclaim_licenses" in settings.get("preemptparameters", "").lower():
        return
    detail = f"a job that waits for a {LICENCE} licence does not preempt the jobs that hold them"
    remedy = "set PreemptParameters=reclaim_licenses in slurm.conf"
    if "preemptparameters" in settings:
        yield warning("pool.licences", detail, remedy)
    else:
        yield Finding("pool.licences", Status.INFO, detail, f"with Slurm 23.02 or later, {remedy}")


def _ask_about_pool(facts: Facts, question: Callable[[], int]) -> int:
    if facts.config.why_disabled or facts.config.hwcoll_addrs_per_job > _pool_of(facts.config)[0]:
        raise Unavailable("nothing is granted")
    facts.require_slurm()
    return Background(question, "Slurm", facts.options.timeout).result()
