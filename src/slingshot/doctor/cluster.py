"""Checks Slurm's side: that we see all jobs, its settings, and that the pool suits its size."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from slingshot.doctor.background import Background
from slingshot.doctor.facts import Facts, Unavailable
from slingshot.doctor.findings import Finding, Status, failure, from_error, ok, warning
from slingshot.doctor.plugin import sound_line
from slingshot.errors import TryAgain
from slingshot.install.build import NOTIFY
from slingshot.model import LICENCE
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.nodes import count_by_state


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
            "take fm_url out of SwitchParameters in slurm.conf, and restart slurmctld",
        )
    else:
        yield ok("slurm.stock_plugin", "SwitchParameters does not set fm_url")


def check_epilog(facts: Facts) -> Iterator[Finding]:
    # From Slurm 24.05 there may be several, shown as EpilogSlurmctld[0] and so on.
    settings = facts.slurm_settings().items()
    programs = [v for key, v in settings if key.startswith("epilogslurmctld") and v != "(null)"]
    hints = [(program, words) for program in programs for words in _hint_arguments(program)]
    if not hints:
        yield Finding(
            "slurm.epilog",
            Status.INFO,
            f"found no {NOTIFY} in EpilogSlurmctld; without it a record waits for the next sweep",
            f"optional: call {NOTIFY} from EpilogSlurmctld to free addresses at once",
        )
        return
    program, words = hints[0]
    if differences := _unlike_plugin(facts, words):
        yield warning(
            "slurm.epilog",
            f"{program} calls {NOTIFY} unlike the plugin's line, so its hint may be lost "
            "and records wait for the next sweep",
            f"in {program}, {' and '.join(differences)}, unless it is meant to differ",
        )
    else:
        yield ok("slurm.epilog", f"{program} tells the daemon of each job's end")


def _hint_arguments(program: str) -> list[str]:
    """What follows slingshot-notify, on each line of the script that calls it."""
    try:
        text = Path(program).read_text(errors="replace")
    except OSError:
        return []  # it need exist only on the controller
    return re.findall(rf"(?m)^[^#\n]*{NOTIFY}([^#\n]*)", text.replace("\\\n", " "))


def _unlike_plugin(facts: Facts, words: str) -> list[str]:
    """The changes that would make the hint go where srun's requests go."""
    try:
        wanted = sound_line(facts).arguments
    except Unavailable:
        return []
    if "$" in words or "`" in words:
        return []  # only the shell knows the values
    given = dict(re.findall(r"(\w+)=[\"']?([^\s\"';&|]*)", words))
    changes = []
    if set(given.get("server", "").split(",")) != set(wanted["server"].split(",")):
        changes.append(f"set server={wanted['server']}")
    if "munge_socket" in wanted and "munge_socket" not in given:
        changes.append(f"add munge_socket={wanted['munge_socket']}")
    return changes


def check_quota(facts: Facts) -> Iterator[Finding]:
    quota, pool = facts.config.hwcoll_addrs_per_job, facts.config.pool_size
    if quota > pool:
        yield failure(
            "pool.quota",
            f"hwcoll_addrs_per_job={quota} is above pool_size={pool}, so every job is refused",
            "lower hwcoll_addrs_per_job",
        )
    elif facts.config.why_disabled:
        raise Unavailable("nothing is granted")
    else:
        yield ok("pool.quota", f"{pool} addresses serve {pool // quota} job(s) at once")


def check_sizing(facts: Facts) -> Iterator[Finding]:
    config, sharing = facts.config, facts.options.jobs_per_node
    quota, pool, least = config.hwcoll_addrs_per_job, config.pool_size, config.hwcoll_num_nodes
    nodes = _ask_about_pool(facts, lambda: sum(count_by_state(facts.slurm).values()))
    if nodes < least:
        detail = f"no job can reach hwcoll_num_nodes={least} on a cluster of {nodes} nodes"
        yield warning("pool.sizing", detail, "lower hwcoll_num_nodes")
        return
    fits = pool * least // (nodes * sharing)
    data = {"nodes": nodes, "max_addrs_per_job": fits}
    formula = f"{pool} / ({nodes} nodes / {least}) / {sharing} job(s) per node = {fits}"
    if quota <= fits:
        yield ok("pool.sizing", f"a quota of {quota} is within {formula}", data)
        return
    enough = -(-quota * nodes * sharing // pool)
    remedies = [f"lower hwcoll_addrs_per_job to {fits}"] if fits else []
    remedies += [f"raise hwcoll_num_nodes to {enough}"] if enough <= nodes else []
    remedies += [f"make jobs queue for a {LICENCE} licence"]
    detail = f"a full machine can empty the pool: a quota of {quota} is above {formula}"
    yield Finding("pool.sizing", Status.WARNING, detail, ", or ".join(remedies), data)


def check_licences(facts: Facts) -> Iterator[Finding]:
    quota, pool = facts.config.hwcoll_addrs_per_job, facts.config.pool_size
    count = _ask_about_pool(facts, facts.slurm.licences)
    promised = f"{count} {LICENCE} licence(s) promise {count * quota} of {pool} addresses"
    if count * quota > pool:
        remedy = f"set Licenses={LICENCE}:{pool // quota} or fewer in slurm.conf"
        yield warning("pool.licences", f"{promised}, so a licensed job can be refused", remedy)
    else:
        yield ok("pool.licences", promised if count else f"Slurm has no {LICENCE} licences")


def _ask_about_pool(facts: Facts, question: Callable[[], int]) -> int:
    if facts.config.why_disabled or facts.config.hwcoll_addrs_per_job > facts.config.pool_size:
        raise Unavailable("nothing is granted")
    try:
        facts.cluster()
    except TryAgain:
        raise Unavailable("needs an answer from Slurm") from None
    return Background(question, "Slurm", facts.options.timeout).result()
