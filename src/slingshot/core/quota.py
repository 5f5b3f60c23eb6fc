"""Chooses how many addresses a job should have. Pure, and usable without the native module."""

from typing import NamedTuple

from slingshot.config import Config
from slingshot.model import Job


class JobFacts(NamedTuple):
    """What Slurm says of a job, as far as its quota depends on it."""

    nodes: int
    partition: str = ""
    qos: str = ""
    account: str = ""
    user: str = ""
    uid: int | None = None
    licences: int = 0

    @classmethod
    def of(cls, job: Job) -> "JobFacts":
        """A heterogeneous job goes by its leader and its total size."""
        leader = job.leader
        names = leader.partition, leader.qos, leader.account, leader.user
        return cls(job.nodes, *names, leader.owner, job.licences)


class Quota(NamedTuple):
    rule: str | None  # None if no rule matches, so that the global keys apply
    addrs: int  # 0 means no collectives
    cap: int  # the most that the job may ask for
    covered: int  # the part of `addrs` that the job's licences pay for


def choose_quota(config: Config, job: JobFacts, asked: int = 0) -> Quota:
    """`asked` is --hwcoll-addrs, or 0. Whether the pool has room is not decided here."""
    nodes, partition, qos, account, user, uid, licences = job
    if config.rules and (
        rule := config.rule_index.first_match(partition, qos, account, user, uid, nodes)
    ):
        name, usual, cap = rule.name, rule.addrs, rule.max_addrs
    else:
        name, usual = None, config.hwcoll_addrs_per_job
        cap = config.hwcoll_max_addrs_per_job or usual
    paid_for = licences * config.hwcoll_addrs_per_job
    addrs = min(asked or max(usual, paid_for), cap)
    return Quota(name, addrs, cap, min(addrs, paid_for))
