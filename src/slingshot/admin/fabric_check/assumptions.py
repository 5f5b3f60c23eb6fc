"""What our code assumes of the fabric manager, and what it means for jobs if that is wrong."""

from typing import NamedTuple


class Assumption(NamedTuple):
    claim: str
    consequence: str
    quirk: str | None = None  # with which the simulator breaks it
    relied_on: bool = True  # or else our code copes
    status: int = 0  # of the error that the quirk answers with, if it does


_NO_JOB = "no job gets collectives"
_TOKEN_LOST = "running steps would be left with a token that no longer works"

ASSUMPTIONS = {
    "login": Assumption("it answers, and accepts our credentials", _NO_JOB),
    "listing": Assumption(
        "it lists its records", f"{_NO_JOB}, and nothing is cleaned up", "list-malformed"
    ),
    "missing": Assumption(
        "a missing record reads as missing", f"no record is made, so {_NO_JOB}", "missing-200"
    ),
    "outage_probe": Assumption(
        "reading the highest job id gets 404, 400 or 422",
        "one failed request would pass for a lasting outage, and licensed jobs would be held",
        "high-id-500",
        status=500,
    ),
    "create": Assumption("a POST makes a record", _NO_JOB, "create-403", status=403),
    "create.token": Assumption(
        "the POST's reply has the token",
        "a job's first step takes longer, because we read the record for it",
        "create-no-token",
        relied_on=False,
    ),
    "read": Assumption(
        "each read shows the record's token",
        "steps after a job's first get no collectives, or a wrong token",
        "read-no-token",
    ),
    "limit.shown": Assumption(
        "a read shows mcastLimit",
        "the quota of a record that a daemon did not make itself is a guess, and so is its count "
        "of the pool",
        "limit-hidden",
        relied_on=False,
    ),
    "limit.kept": Assumption(
        "mcastLimit is kept as we sent it",
        "jobs would not get the site's quotas, and a licence would not guarantee room",
        "limit-changed",
    ),
    "listing.new": Assumption(
        "the listing shows a new record at once",
        "the pool would be undercounted, and an ended job's addresses freed late",
        "list-lags",
    ),
    "duplicate": Assumption(
        "a second POST of a name leaves its token alone",
        f"after a slow POST, or with two daemons, {_TOKEN_LOST}",
        "duplicate-replaces",
    ),
    "release": Assumption(
        "releasing a step that holds nothing is accepted, and leaves record and token alone",
        f"releases would be retried in vain for an hour, or {_TOKEN_LOST}",
        "patch-new-token",
    ),
    "release.reply": Assumption(
        "the reply to that release does not deny the record",
        "each such release costs a GET more or, if it shows another token, the job's lease",
        "patch-noop-404",
        relied_on=False,
    ),
    "release.run": Assumption(
        "a step may be called run-<hex>",
        "`slingshot-admin run` may not work, or frees addresses only at the job's end; srun is "
        "not affected",
        "numeric-steps",
        status=400,
        relied_on=False,
    ),
    "delete": Assumption(
        "a DELETE removes the record",
        "ended jobs keep their addresses, until the pool is full",
        "delete-ignored",
    ),
    "listing.deleted": Assumption(
        "the listing drops a deleted record",
        "each sweep would delete every past job again, and the pool would seem fuller than it is",
        "list-keeps-deleted",
    ),
    "delete.twice": Assumption(
        "deleting a missing record is no error",
        "none for jobs, but an error is logged when two of us delete the same record",
        "delete-missing-400",
        status=400,
        relied_on=False,
    ),
    "release.missing": Assumption(
        "releasing a step of a missing record is no error, and makes no record",
        "a late release logs an error, or leaves a record until the next sweep",
        "patch-creates",
        relied_on=False,
    ),
    "name.reuse": Assumption(
        "a deleted name can be made again",
        "a job is refused, with the reason, after `release --force` or if Slurm has given its id "
        "out before",
        "deleted-name-409",
        status=409,
        relied_on=False,
    ),
    "name.requeue": Assumption(
        "a name may end in -r<N>",
        "a requeued job gets no collectives",
        "requeue-name-400",
        status=400,
    ),
    "token.new": Assumption(
        "each new record has a new token",
        "an ended job's token would open a later job's record, and we could not tell the two apart",
        "token-reused",
    ),
    "tasks.url": Assumption(
        "fm_url answers a call with no client certificate, as a task makes it",
        "jobs get their variables, but no collectives",
    ),
    "login.expiry": Assumption(
        "an expired OAuth token gets 401 or 403",
        "if a token ends before its stated time, jobs get no collectives until we renew it",
    ),
    "pool.full": Assumption(
        "a POST that does not fit the pool gets 507",
        "the step is refused all the same, but as a failure of the fabric manager",
        relied_on=False,
    ),
    "tasks.multicast": Assumption(
        "tasks can make multicasts at fm_url with the token, up to mcastLimit",
        "jobs get their variables, but no collectives",
    ),
    "tasks.release": Assumption(
        "jobSteps shows a step's addresses, and its release or the record's DELETE frees them",
        "a job's later steps would find its quota used up",
    ),
}

_NEEDS_A_JOB = "only a job's tasks can show it: later, run `slingshot-admin verify --multicast`"
NEVER_TESTED = {
    "login.expiry": "that would take a token's whole life",
    "pool.full": "filling the pool would harm running jobs",
    "tasks.multicast": _NEEDS_A_JOB,
    "tasks.release": _NEEDS_A_JOB,
}
