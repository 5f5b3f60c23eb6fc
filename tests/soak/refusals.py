"""Decides whether each refusal was just, from what the soak itself did and saw.

A job asks only while it runs, and the pool has room except while `pool_share` is set.
"""

import math
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

DEADLINE = 3
# Spells of trouble, as the report names them. Any other is named after the record that it hit.
FM_DOWN = "the fabric manager was down"
FM_FLAKY = "the fabric manager kept failing"
SLURM_DOWN = "Slurm was down"
DAEMON_DOWN = "the daemon was restarting"
PAUSED = "the daemon was paused"
SHARE_FULL = "pool_share was used up"
SLURM_SLOW = "Slurm was slow"  # no excuse, but it leaves less time for a stall
STALLED = "this machine stalled"
LASTING = "the fabric manager had been failing for 2 s"
NEWCOMER = "the daemon had no ledger, and had only ever seen a namesake's records"
NAME_TAKEN = "a namesake's record had the job's name"

# Of the daemon's 2.9 s, what follows has no room for a Retry-After of 1 s.
_KEPT_TRYING_SECONDS = 1.8
# An outage this long gets an `auto` step a quick refusal. A Retry-After may be half of it.
_LASTING_SECONDS = 2
# How much of a request's time a busy machine must take to be to blame.
_STALL_SECONDS = 1
_STALL_SECONDS_IF_SLURM_IS_SLOW = 0.3
_PULSE_SECONDS = 0.1


class Refusal(NamedTuple):
    name: str
    step: int
    asked_at: float
    answered_at: float
    reason: str
    code: str | None = None
    mode: str = "auto"
    status: str = "unavailable"


@dataclass
class Spell:
    what: str | tuple[str, str]
    began: float
    ended: float = math.inf


def taken(name):
    """The spell in which a namesake's record has this name."""
    return NAME_TAKEN, name


class Spells(list):
    def let_pass(self, seconds):
        """Sleeps until the machine has had that long to work, not counting its stalls."""
        began = time.monotonic()
        while True:
            time.sleep(2 * _PULSE_SECONDS)
            now = time.monotonic()
            if now - began - _seconds_of_each(self[:], began, now)[STALLED] > seconds:
                return

    @contextmanager
    def of(self, *troubles):
        spells = [Spell(what, time.monotonic()) for what in troubles]
        self.extend(spells)
        yield
        for spell in spells:
            spell.ended = time.monotonic()

    @contextmanager
    def watching_for_stalls(self, sim):
        """A machine that is slow to wake a thread and run `true` is as slow to run squeue, and a
        simulator that is slow to answer us is as slow to answer the daemon."""
        over = threading.Event()

        def watch(due):
            is_over = False
            while not is_over:  # the last pulse may be the late one
                is_over = over.wait(_PULSE_SECONDS)
                subprocess.run(["true"], check=True)
                sim.stats()
                if (now := time.monotonic()) > due:
                    self.append(Spell(STALLED, due, now))
                due = now + 1.5 * _PULSE_SECONDS

        first_due = time.monotonic() + 1.5 * _PULSE_SECONDS
        (watcher := threading.Thread(target=watch, args=[first_due])).start()
        try:
            yield
        finally:
            over.set()
            watcher.join()


def judge_refusals(refusals, spells, requests):
    """Returns a count of each excuse, and the refusals with none. `requests` is the FM's log."""
    excuses, unjust = Counter(), []
    for refusal in refusals:
        if excuse := excuse_for(refusal, spells, requests):
            excuses[excuse] += 1
        else:
            unjust.append(f"step {refusal.step} of {refusal.name} ({refusal.reason})")
    return excuses, unjust


def circumstances(refusals, spells, mishaps, requests):
    """For each unjust refusal, lines that tell what went on. A seed cannot bring it back."""
    for refusal in refusals:
        if excuse_for(refusal, spells, requests):
            continue
        start, end = refusal.asked_at, refusal.answered_at
        events = [(end, "refused")]
        events += [
            (spell.began, f"{spell.what}, for {spell.ended - spell.began:.2f} s")
            for spell in (*spells, *mishaps)
            if spell.began < end and spell.ended > start - DEADLINE
        ]
        events += [
            (sent["time"], f"{sent['method']} {sent['path']}: {sent['status'] or 'no reply'}")
            for sent in requests
            if start - DEADLINE < sent["time"] < end + 1
            if not sent["status"] or _is_about(sent, refusal.name)
        ]
        yield f"Around step {refusal.step} of {refusal.name}, in seconds since it asked:"
        yield from (f"{at - start:>+10.2f}  {what}" for at, what in sorted(events))


def _is_about(request, name):
    body = request["body"] if isinstance(request["body"], dict) else {}
    return request["path"].endswith(f"/{name}") or body.get("jobID") == name


def excuse_for(refusal, spells, requests):
    start, end = refusal.asked_at, refusal.answered_at
    seconds = _seconds_of_each(spells, start, end)
    if refusal.code == "namesake":  # no other trouble is a reason to say that
        if refusal.status != "unavailable":
            return None
        return NAME_TAKEN if seconds[taken(refusal.name)] else seconds[NEWCOMER] and NEWCOMER
    if seconds[refusal.name]:
        return "its own record hung"
    if seconds[SHARE_FULL] and refusal.code == "pool_full":
        return SHARE_FULL
    if seconds[PAUSED] and refusal.code == "paused":
        return PAUSED
    for outage in FM_DOWN, SLURM_DOWN, DAEMON_DOWN:
        if seconds[outage]:
            return outage
    # Random faults excuse a daemon that kept trying, or whose new credentials were rejected too.
    kept_trying = end - start >= _KEPT_TRYING_SECONDS
    if seconds[FM_FLAKY] and (kept_trying or _was_locked_out(refusal, requests)):
        return FM_FLAKY
    bearable = _STALL_SECONDS_IF_SLURM_IS_SLOW if seconds[SLURM_SLOW] else _STALL_SECONDS
    if kept_trying and seconds[STALLED] >= bearable:
        return STALLED
    return LASTING if _met_a_lasting_outage(refusal, spells) else None


def _seconds_of_each(spells, start, end):
    seconds = Counter()
    for spell in spells:
        seconds[spell.what] += max(min(spell.ended, end) - max(spell.began, start), 0)
    return seconds


def _met_a_lasting_outage(refusal, spells):
    before = _seconds_of_each(spells, refusal.asked_at - _LASTING_SECONDS, refusal.asked_at)
    failing = before[FM_DOWN] + before[FM_FLAKY] + before[STALLED]
    is_spared = refusal.mode == "auto" and "the fabric manager" in refusal.reason
    return is_spared and failing > _LASTING_SECONDS / 2


def _was_locked_out(refusal, requests):
    rejected = [
        request
        for request in requests
        if request["status"] == 401 and refusal.asked_at <= request["time"] <= refusal.answered_at
    ]
    return len(rejected) > 1 or any(request["path"].endswith("/token") for request in rejected)
