"""What the daemons' histories say of a job's runs, joined into one account of each."""

from collections import Counter

from slingshot.admin.explain.evidence import Step
from slingshot.history.merge import merge_job
from slingshot.history.rows import Run, Use
from slingshot.model import RecordName
from slingshot.protocol.health import Answer, Document
from slingshot.text import counted, user_name

# The keys of `explain --json` that a Run has under the same name.
_AS_STORED = (
    *("uid", "account", "partition", "qos", "nodes", "quota", "reserved_at"),
    *("use", "samples", "peak_in_use", "reached_quota", "last_limit", "longest_wait"),
)


def confirmed_runs(answers: list[Answer]) -> list[Run]:
    """Oldest first. Requests that Slurm never tied to the job show only as steps."""
    rows = [
        # Another release's daemon may send more fields, or fewer.
        Run(**{field: row[field] for field in Run._fields if field in row})
        for answer in answers
        for row in answer.document.get("runs", ())
    ]
    return [run for run in merge_job(rows) if run.confirmed]


def accounts_of(runs: list[Run], steps: list[Step]) -> list[Document]:
    """Each daemon counts its own answer to a step. Here only the last one counts."""
    pairs = [(run, _account_of(run)) for run in runs]
    for step in steps:
        for attempt in step.attempts[:-1]:
            begun = [
                a for run, a in pairs if run.uid == step.uid and run.first_seen <= attempt.time
            ]
            for one in begun[-1:]:
                one["steps_refused"] -= Counter([attempt.outcome])
    return [one | {"steps_refused": dict(one["steps_refused"])} for _, one in pairs]


def _account_of(run: Run) -> Document:
    deletion = {
        "time": run.deleted_at,
        "by": run.deleted_by,  # None if a sweep found the record missing
        "code": run.deleted_code,
        "reason": run.deleted_reason,
        "user": run.deleted_user,
    }
    return {
        "record": str(RecordName(run.cluster, run.job, run.run)),
        "user": run.user or (None if run.uid is None else user_name(run.uid)),
        **{key: getattr(run, key) for key in _AS_STORED},
        "rule": run.rule or None,
        "steps_granted": run.granted,
        "steps_skipped": run.skipped,
        "steps_refused": Counter(run.refusal_counts),
        "held": bool(run.held),
        "deletion": deletion if run.deleted_at and run.deleted_code else None,
        "use_text": _use_text(run),
        "failed": run.has_failed,
    }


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
