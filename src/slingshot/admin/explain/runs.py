"""What the daemons' histories say of a job's runs, joined into one account of each."""

from collections import Counter
from dataclasses import dataclass

from slingshot.admin.explain.evidence import Step
from slingshot.history.merge import merge_job
from slingshot.history.rows import Run, Use
from slingshot.model import RecordName
from slingshot.protocol.health import Answer
from slingshot.text import counted, user_name


@dataclass
class Deletion:
    """The fields are keys of `explain --json`."""

    time: float
    by: str | None  # None if a sweep found the record missing
    code: str
    reason: str | None
    user: str | None  # who ran `release`


@dataclass
class RunAccount:
    """The fields are keys of `explain --json`."""

    record: str
    uid: int | None
    user: str | None
    account: str | None
    partition: str | None
    qos: str | None
    nodes: int | None
    rule: str | None
    quota: int | None
    steps_granted: int
    steps_skipped: int
    steps_refused: dict[str, int]
    reserved_at: float | None
    held: bool
    use: Use | None
    samples: int
    peak_in_use: int
    deletion: Deletion | None
    use_text: str | None
    reached_quota: bool
    failed: bool | None
    last_limit: str | None
    longest_wait: float


def confirmed_runs(answers: list[Answer]) -> list[Run]:
    """Oldest first. Requests that Slurm never tied to the job show only as steps."""
    rows = [
        # Another release's daemon may send more fields, or fewer.
        Run(**{field: row[field] for field in Run._fields if field in row})
        for answer in answers
        for row in answer.document.get("runs", ())
    ]
    return [run for run in merge_job(rows) if run.confirmed]


def accounts_of(runs: list[Run], steps: list[Step]) -> list[RunAccount]:
    """Each daemon counts its own answer to a step. Here only the last one counts."""
    pairs = [(run, _account_of(run)) for run in runs]
    for step in steps:
        for attempt in step.attempts[:-1]:
            begun = [
                a for run, a in pairs if run.uid == step.uid and run.first_seen <= attempt.time
            ]
            for one in begun[-1:]:
                one.steps_refused = dict(Counter(one.steps_refused) - Counter([attempt.outcome]))
    return [account for _, account in pairs]


def _account_of(run: Run) -> RunAccount:
    deletion = None
    if run.deleted_at and run.deleted_code:
        deletion = Deletion(
            run.deleted_at, run.deleted_by, run.deleted_code, run.deleted_reason, run.deleted_user
        )
    return RunAccount(
        str(RecordName(run.cluster, run.job, run.run)),
        run.uid,
        run.user or (None if run.uid is None else user_name(run.uid)),
        run.account,
        run.partition,
        run.qos,
        run.nodes,
        run.rule or None,
        run.quota,
        run.granted,
        run.skipped,
        run.refusal_counts,
        run.reserved_at,
        bool(run.held),
        run.use,
        run.samples,
        run.peak_in_use,
        deletion,
        _use_text(run),
        run.reached_quota,
        run.has_failed,
        run.last_limit,
        run.longest_wait,
    )


def _use_text(run: Run) -> str | None:
    if run.use is Use.USED:
        return (
            f"at least {run.peak_in_use} in use at once" + ": its whole quota" * run.reached_quota
        )
    return run.use and (
        f"{'none seen' if run.use is Use.UNUSED else 'too short to tell'}, in "
        f"{counted(run.samples, 'sweep')}; libfabric 2.0 and later may free addresses before they "
        "are seen"
    )
