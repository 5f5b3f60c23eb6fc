"""What one host has been shown, and so what its daemon and its cron must know, and may suspect.

It is worked out from the models and from the replies that arrived, never from the core or its
files. Where a reply may or may not have been acted on, the doubt counts for the core.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tests.races.slurm import HOLDING, Job

SAVED_WITHIN = 0.5  # seconds, until a change of the ledger is on the disk


class Entry(NamedTuple):
    job: Job
    since: float


class Word(NamedTuple):
    """A reply about one record."""

    at: float
    token: str | None
    asked: float


@dataclass(eq=False)
class Listing:
    tokens: dict[str, str]  # by name
    strangers: set[str]  # the names in it that the host cannot have taken for its own


class Witness:
    def __init__(self, slurm, fabric, made_by):
        """`made_by` gives the controller that each token was made for."""
        self.slurm = slurm
        self._fabric = fabric
        self._made_by = made_by
        self._entries = {}  # by token
        self._established_at = math.inf
        self._copied = set()  # tokens in a ledger that came from another cluster
        self.suspects = set()  # names that it may take for strangers'
        self._lately_listed = set()
        self._listings = []  # those with strangers in them
        self._mistaken = set()  # tokens that were listed with no stranger beside them
        self.restart()

    def restart(self, *, ledger_lost=False):
        saved = -math.inf if ledger_lost else self.slurm.clock() - SAVED_WITHIN
        self._entries = {token: it for token, it in self._entries.items() if it.since <= saved}
        if self._established_at > saved:
            self._established_at = math.inf
        if ledger_lost:
            self._copied = set()
        self._exposed = set()  # tokens that a whole sweep of this life has found to be strangers'
        self._latest = None
        self.words = {}  # lists, by name
        self.is_paused, self.resumed_at = False, -math.inf

    def copy_ledger_of(self, other):
        self._copied = {token for token in other._entries if other.entry_for(token, saved=True)}
        self.suspects |= {*other._lately_listed, *other.words, *self._fabric.tokens}

    # What happens

    def heard(self, call, by_daemon):
        if call.kind != "LIST":
            if by_daemon:
                words = self.words.setdefault(call.record, [])
                if not words or words[-1].asked <= _first_asked(call):  # else it was overtaken
                    token = call.shown[call.record]
                    words.append(Word(self.slurm.clock(), token, _first_asked(call)))
            return
        theirs = {
            name
            for name, token in call.shown.items()
            if self._made_by[token] is not self.slurm and token not in self._mistaken
        }
        self._listings.append(Listing(call.shown, theirs))
        if by_daemon:
            self._latest = self._listings[-1]
        self._lately_listed |= call.shown.keys()
        self.observe()

    def gave(self, token, job):
        self._entries.setdefault(token, Entry(job, self.slurm.clock()))

    def swept(self, began):
        """The daemon has ended a sweep, during which none of its calls failed."""
        listing, now = self._latest, self.slurm.clock()
        self._exposed |= {listing.tokens[name] for name in listing.strangers}
        self._lately_listed = set(listing.tokens)
        self.suspects &= {*listing.tokens, *self._fabric.tokens}
        if self.may_see_a_stranger:
            return
        self._established_at = min(self._established_at, now)
        for name, token in listing.tokens.items():
            job = self.slurm.job_of(name)
            if job.state in HOLDING and job.started_at < began and name == job.record_name:
                self.gave(token, job)

    def observe(self):
        """Call it whenever the truth may have changed."""
        tokens = self._fabric.tokens
        self.suspects |= {
            name
            for name in {*tokens, *self._lately_listed} - self.suspects
            if self.slurm.cannot_have_run(name) and not self.entry_for(tokens.get(name), saved=True)
        }
        # Slurm is asked after the listing, and by then it may have started a job with that id.
        for listing in self._listings:
            listing.strangers = {
                name
                for name in listing.strangers
                if listing.tokens[name] in self._exposed | self._copied
                or self.slurm.cannot_have_run(name)
            }
            if not listing.strangers:
                self._mistaken.update(listing.tokens.values())
        self._listings = [listing for listing in self._listings if listing.strangers]

    # What follows from it

    def entry_for(self, token, *, saved=False):
        """The job that the ledger must tie the token to, if any."""
        entry = self._entries.get(token)
        is_too_new = entry and saved and self.slurm.clock() - entry.since < SAVED_WITHIN
        return entry.job if entry and not is_too_new else None

    def may_mistake(self, token):
        """Whether a listing has shown that record with nothing to give a namesake away."""
        return token in self._mistaken

    @property
    def may_see_a_stranger(self):
        return not self.suspects.isdisjoint({*self._fabric.tokens, *self._lately_listed})

    @property
    def is_established(self):
        """Whether it must remember a listing that was free of strangers."""
        return self._established_at < math.inf


def _first_asked(call):
    """A request that is repeated because its connection broke is still the same question."""
    broken = (it for it in call.log if it.failed and it.ended == call.began)
    same = (it for it in broken if (it.kind, it.record) == (call.kind, call.record))
    return next((it.began for it in same), call.began)
