"""Chooses among the candidates, or leaves the settings as they are."""

from collections.abc import Sequence
from typing import NamedTuple

from slingshot.admin.plan.candidates import Candidate
from slingshot.admin.plan.replay import Replay, Tally
from slingshot.admin.sizing import TYPICAL_MAX_ADDRS
from slingshot.config import Config

LEAST_GAIN = 0.01  # a change is not worth making for less


class Advice(NamedTuple):
    threshold: int
    quota: int
    served: Tally
    peak: int

    @property
    def worth(self) -> int:
        """Balances serving much of the work against giving each job enough."""
        return min(self.quota or 1, TYPICAL_MAX_ADDRS) * self.served.node_seconds


def advise(config: Config, outcome: Replay, found: Sequence[Candidate]) -> Advice | None:
    """Settings with which no job would have been refused, and that are no worse than these."""
    threshold, quota = config.hwcoll_num_nodes, config.hwcoll_addrs_per_job
    present = Advice(threshold, quota, outcome.served, outcome.peak)
    works = bool(outcome.served.jobs and not outcome.refused.jobs)

    def improves(option: Advice) -> bool:
        work = option.served.node_seconds, present.served.node_seconds
        worth = option.worth, present.worth
        if works:
            return all(new > old * (1 + LEAST_GAIN) for new, old in (work, worth))
        keeps_work = option.served.node_seconds >= present.served.node_seconds * (1 - LEAST_GAIN)
        return keeps_work and any(new > old for new, old in (work, worth))

    fitting = (
        Advice(row.threshold, row.advised_quota or quota, row.eligible, row.advised_peak)
        for row in found
        if row.advised_quota != 0
    )
    if not (options := list(filter(improves, fitting))):
        return present if works else None
    most = max(option.worth for option in options)
    best = [option for option in options if option.worth * (1 + LEAST_GAIN) >= most]
    return min(best, key=lambda row: abs(row.threshold - threshold)) if threshold else best[-1]


def changed_keys(config: Config, advice: Advice) -> dict[str, int]:
    """What to write in slingshot.conf, which refuses a cap below the quota."""
    wanted = {"hwcoll_num_nodes": advice.threshold, "hwcoll_addrs_per_job": advice.quota}
    if cap := config.hwcoll_max_addrs_per_job:
        wanted["hwcoll_max_addrs_per_job"] = max(cap, advice.quota)
    return {key: value for key, value in wanted.items() if value != getattr(config, key)}
