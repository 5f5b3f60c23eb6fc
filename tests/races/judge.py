"""Checks what happens against the model's own truth. It uses none of the core's logic."""

from tests.races.fabric import FOREIGN
from tests.races.slurm import CLUSTER, HOLDING


class Violation(AssertionError):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Judge:
    """Notes violations rather than raising them, because the core survives any exception."""

    def __init__(self, slurm, tally):
        self.fabric = None
        self.only = None  # the one invariant to check, if not all
        self.violations = []
        self._slurm = slurm
        self._tally = tally
        self._tokens = {}  # of each run that was given one while it was live
        self._holders = {}  # the uid that got each token, by life of a daemon and token
        self.reassigned = set()  # names that two users' jobs have had

    def broke(self, invariant, detail):
        if self.only in (None, invariant):
            self.violations.append(Violation(invariant, detail))

    def before_write(self, method, name, key):
        self._tally[method] += 1
        if name in FOREIGN:
            self.broke("foreign record changed", f"{method} {name!r}")
        if method == "POST" or name in self.reassigned:
            return
        token = self.fabric.records[name]["sessionToken"]
        for job in self._slurm.jobs:
            its_own = name == job.record_name or token == self._tokens.get((job.id, job.run))
            if not (job.is_live and its_own):
                continue
            if method == "DELETE":
                self.broke("live run deleted", f"{name}, while job {job.id} is {job.state}")
            for step in job.live_steps:
                if str(step.number) == key:
                    self.broke("live step released", f"{step}, in {name}")

    def token_given(self, grant, uid, owner, daemon):
        """`owner` had the job when the request was made."""
        if uid != owner:
            self.broke("token reached a stranger", f"uid {uid} got that of {grant.name}")
        if (earlier := self._holders.setdefault((daemon, grant.token), uid)) != uid:
            self.broke("token passed on", f"uid {uid} got uid {earlier}'s, of {grant.name}")

    def step_granted(self, step, grant):
        self._tally["grants to requeued runs" if step.run else "grants to first runs"] += 1
        if job_of(grant.name, self._slurm) is not step.job:
            self.broke("token reached a stranger", f"{step} got that of {grant.name}")
        if grant.name in self.reassigned:
            self._tally["grants after an id was given out again"] += 1
            return
        first = self._tokens.setdefault((step.job.id, step.run), grant.token)
        if grant.token != first:
            self.broke("token changed", f"{step} got that of {grant.name}, unlike earlier steps")
        if not self.fabric.join(grant):
            self.broke("token changed", f"{step} got one that {grant.name} no longer has")
        elif grant.addrs != (limit := self.fabric.records[grant.name]["mcastLimit"]):
            self.broke("wrong quota", f"{step} was told {grant.addrs}, of a record with {limit}")

    def step_refused(self, step, error, excuse, calls):
        self._tally[f"refusals: {excuse}"] += 1
        if not excuse:
            self.broke("unjust refusal", "\n".join([f"{step} was told: {error}", *map(str, calls)]))

    def check_tidy(self):
        """Call it once the faults have stopped and two sweeps have run."""
        for name, record in self.fabric.records.items():
            if name in FOREIGN:
                continue
            job = job_of(name, self._slurm)
            if job.state not in (*HOLDING, "COMPLETING"):
                self.broke("record leaked", f"{name}, though job {job.id} is {job.state}")
            elif job.state in HOLDING and _shows_its_steps(job):
                live = {str(step.number) for step in job.live_steps}
                if dead := record["jobSteps"].keys() - live:
                    self.broke("addresses leaked", f"steps {sorted(dead)} of {name}")


def job_of(name, slurm):
    number = int(name.removeprefix(f"{CLUSTER}-").partition("-")[0])
    return next(job for job in slurm.jobs if job.id == number)


def _shows_its_steps(job):
    """Only a step that a step manager lists shows that it answered at all."""
    if job.kind == "stepmgr":
        return job.state == "RUNNING" and job.live_steps
    return job.kind != "het stepmgr"
