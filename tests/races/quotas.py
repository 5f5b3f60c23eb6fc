"""Rules that a schedule reloads, and what they must never lead to. It uses none of the core."""

from slingshot.config.rules import Rule
from tests.races import excuses
from tests.races.fabric import FOREIGN
from tests.races.slurm import PARTITIONS

QUOTA = 4
# Each gives the Addrs of every partition. None means that no rule matches.
POLICIES = (None, None, None), (9, 2, None), (2, None, 9), (0, 9, 6), (6, 0, 0)
LARGEST = 9


class Quotas:
    """With `share` there are rules, and only `pool_share` limits the pool."""

    def __init__(self, slurm, judge, licences, share=None):
        self._slurm = slurm
        self._judge = judge
        self._promised = licences * QUOTA
        self.share = share
        self.policy = POLICIES[1 if share else 0]
        self.largest = LARGEST if share else QUOTA
        self.is_count_spoilt = False  # by a POST that its daemon could no longer reckon with

    def rules(self):
        return tuple(
            Rule(name=name, partitions=frozenset({name}), addrs=addrs, max_addrs=addrs)
            for name, addrs in zip(PARTITIONS, self.policy, strict=True)
            if addrs is not None
        )

    def of(self, job):
        addrs = self.policy[PARTITIONS.index(job.partition)]
        return QUOTA if addrs is None else addrs

    def after_post(self, call, records, witness):
        if not self.share or self.is_count_spoilt:
            return
        ours = {
            name: record["mcastLimit"] for name, record in records.items() if name not in FOREIGN
        }
        taken = {
            name: max(limit - QUOTA, 0) if self._slurm.job_of(name).kind == "licensed" else limit
            for name, limit in ours.items()
        }
        if (excess := sum(taken.values()) - (self.share - self._promised)) > 0:
            others = taken.keys() - {call.record}
            disowned = sum(taken[name] for name in others & witness.suspects)
            failed = {it.record for it in call.log if it.failed or it.ended > call.began}
            unseen = sum(
                max(taken[name] - self.of(self._slurm.job_of(name)), 0)
                for name in (others & failed) - witness.words.keys()
            )
            excuse = excuses.NOT_IN_OUR_SHARE if excess <= disowned else None
            excuse = excuse or (excuses.QUOTA_NEVER_SEEN if excess <= unseen else None)
            detail = f"by {call.record}: {ours}, of {self.share}"
            self._judge.broke("pool overdrawn", detail, excuse)
