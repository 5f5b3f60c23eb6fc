"""Chooses how many addresses a job should have, and words any difference from what a step asked.

It is usable without the native module.
"""

from typing import NamedTuple

from slingshot.config import Config
from slingshot.core.shares import capacity
from slingshot.errors import Code, Refused
from slingshot.model import Job, StepRequest
from slingshot.text import user_name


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


def facts_of(config: Config, job: Job) -> JobFacts:
    """Looks up the owner's name if a rule needs it and Slurm was not asked, as across a reload."""
    facts = JobFacts.of(job)
    if config.names_users and not facts.user:
        return facts._replace(user=user_name(job.leader.owner))
    return facts


def quota_for_new_record(config: Config, job: Job, request: StepRequest) -> Quota:
    """Raises Refused if these settings allow no record, however empty the pool is."""
    quota = choose_quota(config, facts_of(config, job), request.addrs)
    if not quota.addrs:
        matched = f"rule {quota.rule}" if quota.rule else "no rule matches, and the site"
        raise Refused(Code.NO_QUOTA, f"{matched} gives this job no collectives")
    if request.require and request.addrs > quota.cap:
        reason = f"--hwcoll-addrs={request.addrs} is too many: {_the_cap(quota)}"
        raise Refused(Code.ABOVE_QUOTA, reason, remedy="ask for no more than that")
    least, ceiling = least_to_accept(quota, request), capacity(config)
    if least > ceiling:
        source = f"{least}, by rule {quota.rule}" if quota.rule else f"hwcoll_addrs_per_job={least}"
        source = f"--hwcoll-addrs={least}" if request.addrs else source
        is_share = ceiling < config.pool_size
        whole = "this cluster's share (pool_share" if is_share else "the whole pool (pool_size"
        reason = f"a job's quota ({source}) is larger than {whole}={ceiling})"
        raise Refused(Code.IMPOSSIBLE, reason)
    return quota


def least_to_accept(quota: Quota, request: StepRequest) -> int:
    """A licensed job makes do with what its licences cover, unless it requires a number."""
    insists = request.require and request.addrs
    return quota.addrs if insists or not quota.covered else quota.covered


def is_covered(quota: Quota, request: StepRequest) -> bool:
    """Whether the step can do without the part of the pool that is open to all."""
    return least_to_accept(quota, request) == quota.covered


def shortfall(request: StepRequest, addrs: int, made_with: Quota | None = None) -> str | None:
    """Why the job's quota is below the step's wish, if it is. Raises Refused under `require`.

    `made_with` is given if this very request has created the record.
    """
    if request.addrs <= addrs:
        return None
    if made_with and addrs == made_with.cap:
        reason = _the_cap(made_with)
    elif made_with and addrs == made_with.covered:
        reason = "the pool has no room beyond what the job's licences cover"
    else:
        reason = f"the job's first grant fixed its quota at {addrs}"
    if request.require:
        raise Refused(
            Code.ABOVE_QUOTA,
            f"--hwcoll-addrs={request.addrs} is too many: {reason}",
            remedy="give the option to sbatch or salloc, so that the first step has it",
        )
    return reason


def _the_cap(quota: Quota) -> str:
    who = f"rule {quota.rule}" if quota.rule else "the site (hwcoll_max_addrs_per_job)"
    return f"{who} allows at most {quota.cap}"
