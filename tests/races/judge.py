"""Checks what happens against the model's own truth. It uses none of the core's logic."""

from collections import defaultdict

from tests.races import excuses
from tests.races.fabric import FOREIGN
from tests.races.slurm import HOLDING


class Violation(AssertionError):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Judge:
    """Notes violations rather than raising them, because the core survives any exception."""

    def __init__(self, witness_of, clock, tally):
        """`witness_of(process)` tells what its host has been shown."""
        self.fabric = None
        self.only = None  # the one invariant to check, if not all
        self.violations = []
        self.made_by = {}  # the controller, by token
        self._witness_of = witness_of
        self._clock = clock
        self._tally = tally
        self._made_at = {}  # by token
        self._runs = defaultdict(set)  # each (job, run) that it was made for or given to, by token
        self._holders = {}  # the uid that got each token, by life of a daemon and token
        self._lost = set()  # tokens whose record went through no fault of the core's
        self._posted = set()  # (host, token) where another job's POST came just before its own
        self._shared = set()  # tokens that reached a second job, with an excuse

    def broke(self, invariant, detail, excuse=None):
        if excuse:
            self._tally[f"excused: {excuse}"] += 1
        elif self.only in (None, invariant):
            self.violations.append(Violation(invariant, detail))

    def record_made(self, call):
        token = self.fabric.tokens[call.record]
        self.made_by[token] = self._witness_of(call.process).slurm
        self._made_at[token] = self._clock()
        # If two jobs with one id were asking, it may be the forgotten one's.
        self._runs[token] = {it for it in call.askers if len(call.askers) == 1 or not it[0].state}

    def post_answered(self, call):
        """Some fabric managers answer a POST with the record that another has just made."""
        witness, token = self._witness_of(call.process), call.shown[call.record]
        is_anothers = call.askers and call.askers.isdisjoint(self._runs[token])
        if is_anothers and excuses.for_a_write(call, self._made_at[token]):
            self._posted.add((witness, token))

    def record_lost(self, name):
        self._lost.add(self.fabric.tokens[name])

    def before_write(self, call, key):
        self._tally[call.kind] += 1
        if call.record in FOREIGN:
            self.broke("foreign record changed", f"{call.kind} {call.record!r}")
        elif call.kind != "POST":
            token = self.fabric.tokens[call.record]
            for job, run in self._runs[token]:
                if job.is_live and job.run == run:
                    self._judge_write(call, key, token, job)

    def owners_of(self, token):
        """Of the jobs that it was made for or given to, even if Slurm has forgotten them."""
        return {job.owner for job, _ in self._runs[token]}

    def token_given(self, grant, uid, owner, daemon):
        """`owner` had the job when the request was made."""
        if uid != owner:
            self.broke("token reached a stranger", f"uid {uid} got that of {grant.name}")
        if (earlier := self._holders.setdefault((daemon, grant.token), uid)) != uid:
            self.broke("token passed on", f"uid {uid} got uid {earlier}'s, of {grant.name}")

    def step_granted(self, step, grant, witness, wait):
        job, token = step.job, grant.token
        self._tally["grants to requeued runs" if step.run else "grants to first runs"] += 1
        self._tally["grants after an id was given out again"] += _has_reused_id(job)
        if job.slurm.job_of(grant.name) is not job:
            self.broke("token reached a stranger", f"{step} got that of {grant.name}")
        self._judge_sharing(step, grant, witness, wait)
        earlier = {it for it, runs in self._runs.items() if (job, step.run) in runs}
        self._runs[token].add((job, step.run))
        witness.gave(token, job)
        if token in self._lost:
            excuse = excuses.for_a_lost_token(witness, grant, wait)
            self.broke("lost token given", f"{step} got that of {grant.name}", excuse)
        elif self.fabric.tokens.get(grant.name) != token:
            if token not in self._shared:
                self.broke("token changed", f"{step} got one that {grant.name} no longer has")
        elif earlier - {token} - self._lost - self._shared:
            self.broke("token changed", f"{step} got that of {grant.name}, unlike earlier steps")
        else:
            self._tally["grants from a record that was made again"] += bool(earlier - {token})
            self.fabric.join(grant)
            if grant.addrs != (limit := self.fabric.records[grant.name]["mcastLimit"]):
                self.broke("wrong quota", f"{step} was told {grant.addrs}, not {limit}")

    def step_refused(self, step, error, excuse, calls):
        self._tally[f"refusals: {excuse}"] += 1
        if not excuse:
            self.broke("unjust refusal", "\n".join([f"{step} was told: {error}", *map(str, calls)]))

    def check_tidy(self, witness):
        """Call it once the faults have stopped and that host has run two sweeps."""
        for name, token in self.fabric.tokens.items():
            if self.made_by[token] is not witness.slurm:
                continue
            job, excuse = witness.slurm.job_of(name), None
            if witness.may_see_a_stranger and not witness.entry_for(token):
                excuse = excuses.KEPT_BESIDE_STRANGER
            if job.state not in (*HOLDING, "COMPLETING"):
                self.broke("record leaked", f"{name}, though job {job.id} is {job.state}", excuse)
            elif job.state in HOLDING and _shows_its_steps(job):
                if any(other is not job for other, _ in self._runs[token]):
                    excuse = excuse or excuses.KEPT_UNDER_REUSED_ID
                live = {str(step.number) for step in job.live_steps}
                if dead := self.fabric.records[name]["jobSteps"].keys() - live:
                    self.broke("addresses leaked", f"steps {sorted(dead)} of {name}", excuse)

    def _judge_write(self, call, key, token, job):
        witness, name = self._witness_of(call.process), call.record
        changed_hands = max(self._made_at[token], job.started_at)
        excuse = excuses.ALREADY_SHARED if token in self._shared else None
        if job.slurm is not witness.slurm:
            excuse = excuse or self._why_mistaken(witness, token)
            excuse = excuse or excuses.for_a_write(call, changed_hands)
            self.broke("namesake's record touched", f"{call.kind} {name}", excuse)
        else:
            if not excuse and _has_reused_id(job):
                excuse = excuses.for_a_write(call, changed_hands)
            if not excuse and (witness, token) in self._posted:
                excuse = excuses.IN_FLIGHT
            if call.kind == "DELETE":
                self.broke("live run deleted", f"{name}, while job {job.id} is {job.state}", excuse)
            for step in job.live_steps:
                if str(step.number) == key:
                    self.broke("live step released", f"{step}, in {name}", excuse)
        if call.kind == "DELETE" and excuse:
            self._lost.add(token)

    def _why_mistaken(self, witness, token):
        if (witness, token) in self._posted:
            return excuses.IN_FLIGHT
        return excuses.LOOKS_LIKE_OURS if witness.may_mistake(token) else None

    def _judge_sharing(self, step, grant, witness, wait):
        job, token, detail = step.job, grant.token, f"{step} got that of {grant.name}"
        others = {other for other, run in self._runs[token] if (other, run) != (job, step.run)}
        if self.made_by[token] is not job.slurm:
            self.broke("namesake's record touched", detail, self._why_mistaken(witness, token))
        elif job in others:
            self.broke("token shared", f"{detail}, like an earlier run")
            return
        elif any(other.slurm is job.slurm for other in others):
            excuse = excuses.NO_ENTRY if witness.entry_for(token) in (None, job) else None
            if not excuse and not wait.had_sign:
                excuse = excuses.for_a_lease(witness, grant, wait)
            self.broke("token shared", f"{detail}, like an earlier job with that id", excuse)
        else:
            return
        self._shared.add(token)


def _has_reused_id(job):
    return sum(other.id == job.id for other in job.slurm.jobs) > 1


def _shows_its_steps(job):
    """Only a step that a step manager lists shows that it answered at all."""
    if job.kind == "stepmgr":
        return job.state == "RUNNING" and job.live_steps
    return job.kind != "het stepmgr"
