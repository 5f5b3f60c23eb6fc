"""When harm to a record or a token is not the core's fault. The judge counts each case."""

from typing import NamedTuple

PERIOD = 30
LEASE = 1.5 * PERIOD
FRESH = 2  # seconds after the fabric manager's word, in which a lease answers at once
PATIENCE = 0.25  # for a new confirmation, after which the lease still serves
_INSTANT = 0.01

LOOKS_LIKE_OURS = "a namesake's every record bore an id that we had issued"
NO_ENTRY = "a daemon with no entry for a record could not see that its id was reused"
ALREADY_SHARED = "a write hit a record that two jobs already shared, with another excuse"
IN_FLIGHT = "a write was under way when its name changed hands"
KEPT_BESIDE_STRANGER = "a record without an entry was kept while a stranger was listed"
KEPT_UNDER_REUSED_ID = "an earlier job's record was kept while another job ran with its id"
NOT_IN_OUR_SHARE = "after a wipe, records that passed for a stranger's were left out of pool_share"
QUOTA_NEVER_SEEN = "a record that could not be read was larger than the present rules give"
JUST_CONFIRMED = "a lease answered within 2 s of the fabric manager's word"
UNCONFIRMED = "a lease answered when a confirmation had failed, or not come in 250 ms"
LOST_MEANWHILE = "the record was lost while the step was waiting"


class Wait(NamedTuple):
    """A step's, for its grant."""

    began: float
    met_failure: bool  # of Slurm, or of a call about its record
    had_sign: bool  # the daemon was shown that any earlier job with this id is over


def for_a_lease(witness, grant, wait):
    """Why the daemon could give that token without knowing that it was still good, or None."""
    now, words = witness.slurm.clock(), witness.words.get(grant.name, [])
    asked_at = wait.began
    before = [word for word in words if word.at <= asked_at]
    if not before or before[-1].token != grant.token:
        return None
    age = asked_at - before[-1].at
    if age <= FRESH:
        return JUST_CONFIRMED
    is_denied = any(w.token != grant.token and w.at < now - _INSTANT for w in words[len(before) :])
    is_renewed = witness.is_paused or asked_at - witness.resumed_at <= LEASE
    has_waited = wait.met_failure or now - asked_at >= PATIENCE - _INSTANT
    return UNCONFIRMED if has_waited and not is_denied and (age <= LEASE or is_renewed) else None


def for_a_lost_token(witness, grant, wait):
    words = witness.words.get(grant.name, [])
    if any(word.token == grant.token and word.at > wait.began for word in words):
        return LOST_MEANWHILE
    return for_a_lease(witness, grant, wait)


def for_a_write(call, changed_hands):
    """The fabric manager has no conditional write, so no client can close this gap.

    The sender must have been waiting for Slurm, a listing or that record ever since.
    """
    since = call.began
    for earlier in reversed(call.log):
        if earlier.record in (None, call.record) and earlier.ended >= since - _INSTANT:
            since = min(since, earlier.began)
    return IN_FLIGHT if since <= changed_hands else None
