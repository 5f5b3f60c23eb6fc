"""Decides whether a refusal was just, from the models and the network's log alone.

A refusal is just only if one of these held at some moment while the request was open:

- The job was not running.
- The pool had no room. An ended job's record counts as room, unless it cannot be deleted. An
  unanswered POST takes room for 30 s, and an unreadable record as much as any quota.
- A rule gave the job no addresses, and no step of its run had been granted any.
- The pool could never have room, since licences promise too much of it.
- The daemon was paused, and the run had no record, or the fabric manager was slow or failed.
- A stranger's record was listed, and the daemon was a newcomer, or had no entry for the record of
  that name, or the pool had no room unless records without an entry were deleted.
- Slurm, the whole fabric manager or the job's own record was down.
- Passing troubles added up to more delay than 3 s can absorb. None is enough by itself: not a
  quick failure, a dead connection, a Retry-After of 2 s, or a Slurm that answers in 2 s.
- A known limit: a connection died just after slow replies about two different records.
- A known limit: an `auto` step's own try failed, or took 1 s, while several records were failing.
  If those were told to wait, it may get no try at all.
"""

from dataclasses import dataclass

from tests.races.fabric import FOREIGN
from tests.races.network import PROBE, UNANSWERED_POST_SECONDS
from tests.races.quotas import QUOTA
from tests.races.slurm import HOLDING, Step
from tests.races.witness import Witness

DEADLINE = 3
_BEARABLE_DELAY = 2.25  # the rest is for gathering a batch of queries, and for jitter
_SILENCE_NOTICED_AFTER = 1
_SLOW_REPLY_SECONDS = 1 / 3
_SEVERAL = 3
_WITH_LICENCE = *HOLDING, "COMPLETING"


@dataclass(eq=False)
class Request:
    step: Step
    name: str
    uid: int
    daemon: int
    witness: Witness
    require: bool
    names_its_run: bool  # by its restart count
    arrived: float
    job_waiting_since: float  # a job's steps share one registration
    records_then: set[str]
    was_served: bool  # its run had been given a token before it came
    excuse: str | None = None
    met_pause: bool = False
    incurable: str | None = None  # an excuse that no wait would outlast
    lacked_room: bool = False


class Refusals:
    def __init__(self, scheduler, fabric, network, size, licences, quotas):
        """`size` is how many addresses the cluster may have."""
        self._scheduler = scheduler
        self._fabric = fabric
        self._network = network
        self._size = size
        self._quotas = quotas
        self._licences = licences
        self.open = []

    def arrive(self, step, daemon, witness, require, hint, job_waiting_since):
        job = step.job
        who = step, job.record_name, job.owner, daemon, witness, require, hint == step.run
        when = self._scheduler.now, job_waiting_since
        was_served = any(other.grant for other in step.job.steps)
        self.open.append(Request(*who, *when, set(self._fabric.records), was_served))
        self.observe()
        return self.open[-1]

    def observe(self):
        """Call it whenever the truth may have changed."""
        for request in self.open:
            request.met_pause |= request.witness.is_paused
            request.incurable = request.incurable or self._incurable_excuse(request)
            request.excuse = request.excuse or request.incurable or self._lasting_excuse(request)

    def excuse_for(self, request):
        """None means that the refusal was unjust."""
        self.observe()
        return request.excuse or self._passing_excuse(request)

    def was_calm(self, request):
        """Whether nothing at all stood in its way. Another job's ailing record does not count."""
        self.observe()
        request.lacked_room = self._lacks_room(request)
        calls = [c for c in self.calls_during(request) if not self._network.ailment_of(c.record)]
        return not (request.excuse or request.met_pause or any(map(self._is_troubled, calls)))

    def calls_during(self, request):
        log = self._network.log[request.daemon]
        return [call for call in log if call.ended + call.retry_after >= request.arrived]

    def _incurable_excuse(self, request):
        job, is_made = request.step.job, request.name in self._fabric.records
        if job.state not in HOLDING or (job.record_name, job.owner) != (request.name, request.uid):
            return "the job was not running"
        if not self._quotas.of(job) and not (request.was_served and is_made):
            return "a rule gave it none"
        is_too_large = self._quotas.of(job) > self._size - self._licences * QUOTA
        if is_too_large and job.kind != "licensed" and not is_made:
            return "the pool could never have room"
        return self._stranger_excuse(request) if request.witness.may_see_a_stranger else None

    def _lasting_excuse(self, request):
        network = self._network
        if any(self._scheduler.now < end for end in network.down_until.values()):
            return "Slurm or the fabric manager was down"
        if network.ailment_of(request.name):
            return "its own record was failing"
        if self._lacks_room(request):
            return "the pool had no room"
        if request.witness.is_paused and request.name not in self._fabric.records:
            return "a pause, and no record"
        if request.witness.is_paused and network.are_several_failing(request.daemon):
            return "a pause, and a fabric manager that had been failing"
        return None

    def _lacks_room(self, request):
        return request.name not in self._fabric.records and not self._has_room(request)

    def _stranger_excuse(self, request):
        witness, token = request.witness, self._fabric.tokens.get(request.name)
        if token:
            return None if witness.entry_for(token) else "a stranger was listed, and its name taken"
        if not witness.is_established:
            return "a stranger was listed, and the daemon a newcomer"
        unknown = {name for name, it in self._fabric.tokens.items() if not witness.entry_for(it)}
        if not self._has_room(request, unknown):
            return "a stranger was listed, and the pool full of what had to be kept"
        return None

    def _has_room(self, request, kept=frozenset()):
        now, calls = self._scheduler.now, self.calls_during(request)
        unanswered = [call for call in calls if call.ended + call.retry_after > now]
        stuck = {call.record for call in unanswered if call.began < now or call.failed}
        slurm, stuck = request.step.job.slurm, stuck | kept
        taken = {name for name in self._fabric.records if self._takes_room(slurm, name, stuck)}
        # Another job was quicker, even if it has ended since, or its POST may yet take effect.
        taken |= self._fabric.records.keys() - request.records_then
        taken |= {call.record for call in unanswered if call.kind == "POST"} - {request.name}
        job, need = request.step.job, self._quotas.of(request.step.job)
        is_counted = self._quotas.share or self._licences
        if job.kind == "licensed" and self._quotas.share:
            return True
        if job.kind == "licensed" or not is_counted:
            return (len(taken - set(FOREIGN)) + 1) * QUOTA <= self._size
        sizes = {name: self._addresses(name, request) for name in taken}
        sizes |= dict.fromkeys(self._unanswered_posts(request), self._quotas.largest)
        jobs = {
            slurm.job_of(name): min(sizes[name], QUOTA)
            for name in taken & self._fabric.records.keys() - {*FOREIGN, *kept}
        }
        holders = (job for job in jobs if job.kind == "licensed" and job.state in _WITH_LICENCE)
        promised = self._licences * QUOTA
        covered = min(sum(map(jobs.get, holders)), promised)
        return sum(sizes.values()) - covered + need <= self._size - promised

    def _addresses(self, name, request):
        if name in FOREIGN:
            return QUOTA if self._licences else 0
        failed = any(call.failed and call.record == name for call in self.calls_during(request))
        if name not in self._fabric.records or failed or self._network.ailment_of(name):
            return self._quotas.largest
        return self._fabric.records[name]["mcastLimit"]

    def _unanswered_posts(self, request):
        log = self._network.log[request.daemon]
        # The time runs from when the registration gave up, which may be after further calls.
        since = request.arrived - UNANSWERED_POST_SECONDS
        recent = {call.record for call in log if call.ended >= since} - {request.name}
        return {c.record for c in log if c.kind == "POST" and c.failed and c.record in recent}

    def _takes_room(self, slurm, name, stuck):
        if name in FOREIGN:  # the pool has room for these, but an unreadable one may be larger
            return name in stuck
        job = slurm.job_of(name)
        is_superseded = int(name.partition("-r")[2] or 0) < job.run
        if job.state in HOLDING and job.kind == "licensed" and is_superseded:
            is_kept = False
        else:  # an earlier run's record too: under Slurm's own plugin the job would still use it
            is_kept = job.state in (*HOLDING, "COMPLETING")
        return is_kept or name in stuck or bool(self._network.ailment_of(name))

    def _passing_excuse(self, request):
        calls = [call for call in self.calls_during(request) if call.kind != "PATCH"]
        job = request.name.partition("-r")[0]
        own = [call for call in calls if call.record and call.record.partition("-r")[0] == job]
        if request.met_pause and any(self._is_troubled(call) for call in calls):
            return "a pause, and a call that was slow or failed"
        for call in own:
            is_silent = call.began + _SILENCE_NOTICED_AFTER <= self._scheduler.now < call.ended
            in_outage = is_silent and self._network.are_several_failing(request.daemon)
            if (call.several_failing or in_outage) and not request.require:
                return "an auto step's try failed, like several others"
        if not request.require and any(c.retry_after and c.several_failing for c in calls):
            return "an auto step met a Retry-After for the whole fabric manager"
        if any(call.dead_after is not None and self._seemed_slow(request, call) for call in calls):
            return "a connection died just after slow replies"
        since = request.job_waiting_since
        older = [call for call in calls if call.kind in ("jobs", "LIST") and call.began < since]
        if sum(call.ended - call.began > DEADLINE for call in older) < _SEVERAL:
            calls = [call for call in calls if call not in older]  # they should hold nobody up
        if self._delay(request, calls, own) > _BEARABLE_DELAY:
            return "passing troubles added up"
        return None

    def _is_troubled(self, call):
        took = min(call.ended, self._scheduler.now) - call.began
        return call.failed or took > _SLOW_REPLY_SECONDS

    def _seemed_slow(self, request, call):
        """Whether the latest replies, of the call's kind or of any, give reason to wait longer."""
        log = sorted(self._network.log[request.daemon], key=lambda each: each.ended)
        replies = [c for c in log if c.answered and c.ended <= call.began]
        for alike in replies, [c for c in replies if c.kind == call.kind]:
            latest = {}
            for reply in reversed(alike):
                latest.setdefault((reply.kind == "POST") or reply.record, reply)
            two = list(latest.values())[:2]
            if two and all(each.ended - each.began > _SLOW_REPLY_SECONDS for each in two):
                return True
        return False

    def _delay(self, request, calls, own):
        """The seconds that the troubles would cost a daemon which did everything right."""

        def took(call):
            return min(call.ended, self._scheduler.now) - call.began

        def longest(*kinds):
            return max((took(c) for c in calls if c.kind in kinds and c not in dead), default=0)

        def asked_to_wait(call):
            return min(call.retry_after, call.ended + call.retry_after - request.arrived)

        dead = [call for call in calls if call.dead_after is not None]
        # Other records matter only to making room: ended jobs' DELETEs, and reading quotas.
        is_counted = self._quotas.share or self._licences
        kinds = "LIST", "DELETE", *(["GET"] if is_counted else [])
        tidying = [
            c for c in calls if (c.kind in kinds and c.record != PROBE) or c.record in FOREIGN
        ]
        queries = [call for call in calls if call.kind in ("jobs", "show config", "show licenses")]
        failures = {c for c in (*own, *tidying, *queries) if c.failed and not c.retry_after}
        failures -= set(dead)
        # Slurm must be asked again after such a failure, or to make room for an unforeseen run.
        rounds = 1 + (any(c.failed for c in (*tidying, *queries)) or not request.names_its_run)
        # Or to make room for a record that was lost while it was being adopted.
        rounds += request.name in request.records_then - self._fabric.records.keys()
        # Or once for an earlier job with its id that was still waiting, and once for itself.
        rounds += request.job_waiting_since < request.step.job.started_at and not request.step.run
        pauses = [c for c in calls if c.retry_after and (c in own + tidying or c.several_failing)]
        stragglers = [took(call) for call in tidying if call not in own + dead]
        return (
            longest("jobs") * (rounds + sum(call.failed for call in queries))
            + longest("show config")  # of a daemon that has just started
            + longest("show licenses")
            + longest("show job") * bool(is_counted)  # may an earlier run's record go?
            + sum(took(call) for call in queries if call.failed and call.kind != "jobs")
            + longest("LIST")
            + sum(took(call) for call in own if call not in dead)
            + min(max(stragglers, default=0), _SILENCE_NOTICED_AFTER)
            + bool(dead) * _SILENCE_NOTICED_AFTER
            + sum(map(asked_to_wait, pauses))
            + 0.1 * len(failures) ** 2  # the pause before each retry grows
        )
