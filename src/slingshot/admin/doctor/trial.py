"""Checks a trial beside Slurm's own plugin, which lasts while SwitchParameters has fm_url."""

import re
from collections.abc import Iterator
from contextlib import suppress

from slingshot.admin.doctor.facts import Facts
from slingshot.admin.doctor.plugin import plugin_file
from slingshot.admin.findings import Finding, Outcome, Unavailable, failure, ok, warning
from slingshot.admin.remedies import how_to_get_plugin
from slingshot.config import Config
from slingshot.core.shares import capacity
from slingshot.model import describe_trial
from slingshot.slurm.versions import built_for, version_of

_FIRST_FIT_FOR_TRIAL = [0, 3]


def check_stock_plugin(facts: Facts) -> Outcome:
    slurm = facts.slurm_settings()
    if not slurm.is_trial:
        return ok("SwitchParameters does not set fm_url")
    problems, theirs = list(_old_plugin(facts)), slurm.stock_threshold
    detail = f"{describe_trial(theirs)}; that plugin serves "
    detail += f"steps of {theirs} nodes or more" if theirs else "nobody"
    if config := facts.valid_config:
        problems += _obstacles(config.for_trial, theirs)
        detail += f"; our share is {capacity(config.for_trial)} of {config.pool_size} addresses"
    return problems or detail


def _old_plugin(facts: Facts) -> Iterator[Finding]:
    with suppress(Unavailable):  # the plugin's own checks report that
        path = plugin_file(facts)
        version = [*map(int, re.findall(r"\d+", version_of(path) or ""))]
        if built_for(path) and version < _FIRST_FIT_FOR_TRIAL:
            detail = (
                f"{path} is older than 0.3.0, so it removes the variables of Slurm's own plugin"
            )
            yield failure(detail, f"{how_to_get_plugin(path)}, for every node")


def _obstacles(config: Config, theirs: int) -> Iterator[Finding]:
    if config.slurmrestd_url:
        yield failure(
            "slurmrestd does not show a daemon that Slurm's own plugin has fm_url, so the daemon "
            "would serve that plugin's jobs and delete its records",
            "do without slurmrestd_url in a trial, or take fm_url out of SwitchParameters",
        )
    least, share, nobody = config.hwcoll_num_nodes, capacity(config), "no job can try us:"
    by_rule = (rule.addrs for rule in config.rules if rule.addrs)
    if config.why_disabled:
        yield warning(f"{nobody} {config.why_disabled}", "set it")
    elif 0 < theirs <= least:
        detail = f"{nobody} Slurm's own plugin has those of {theirs} nodes or more"
        yield warning(detail, f"lower hwcoll_num_nodes={least} in slingshot.conf below that")
    if (quota := config.hwcoll_addrs_per_job or min(by_rule, default=0)) > share:
        detail = f"a job's quota of {quota} does not fit our share in the trial, which is {share}"
        yield warning(detail, "lower the quota, or raise pool_share")
