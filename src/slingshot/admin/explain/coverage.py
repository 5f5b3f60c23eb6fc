"""How much of a job's time the daemons' histories cover, and what befell the service meanwhile."""

from dataclasses import dataclass

from slingshot.history.marks import Mark, Period, Span, gaps_in, spans_of
from slingshot.history.rows import Run
from slingshot.protocol.health import Answer
from slingshot.slurm.job_view import SlurmView


@dataclass
class Coverage:
    """The fields are keys of `explain --json`."""

    since: float
    until: float
    gaps: list[Span]
    outages: list[Span]
    pauses: list[Span]


def coverage_of(view: SlurmView, run: Run | None, answers: list[Answer]) -> Coverage | None:
    """For a job that nobody knows, of the whole history. None if no daemon tells, as in 0.2.0."""
    documents = [answer.document for answer in answers if "marks" in answer.document]
    if not documents or view.is_pending:
        return None
    marks = [Mark(*row[:3]) for document in documents for row in document["marks"]]
    now = max(document["now"] for document in documents)
    since, until = min(document["history_since"] for document in documents), now
    if view.started:
        since, until = view.started + 1, view.ended or now  # Slurm rounds the start down
    elif run:
        since, until = run.first_seen, run.ran_until or run.last_seen
    until = max(since, until)
    return Coverage(
        since,
        until,
        gaps_in(marks, since, until, now),
        spans_of(marks, Period.OUTAGE, since, until),
        spans_of(marks, Period.PAUSED, since, until),
    )


def is_complete(coverage: Coverage | None, answers: list[Answer]) -> bool:
    """Whether a step that was answered in that time is sure to be in one of the answers."""
    are_recording = all(answer.document.get("is_recording") for answer in answers)
    return coverage is not None and not coverage.gaps and are_recording
