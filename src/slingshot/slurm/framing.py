"""Tells Slurm's own output from text that a user has put into a job.

squeue and scontrol print such text unescaped, line breaks included, so it can imitate any row or
field. Each query therefore has Slurm print a new random mark at known places. The mark travels in
the environment, which other users cannot read; `ps` would show them an argument.
"""

import os
from collections.abc import Iterator, Sequence

from slingshot.slurm.run import run_slurm

# A row as it was printed, its fields by name unless it is malformed, and whether it ended in the
# mark. Output that did not may hold any number of rows.
Row = tuple[str, dict[str, str] | None, bool]


def squeue_rows(
    *argv: str, plain: Sequence[str], text: Sequence[str], empty_if: str | None = None
) -> Iterator[Row]:
    """Runs squeue, and returns its rows.

    Both lists hold names for --Format. A field is `plain` only if no user can put "|" in it.
    """
    mark, row_end = new_mark(), new_mark()
    fields = [f"{name}:|" for name in plain] + [f"{name}:{mark}" for name in text[:-1]]
    fields.append(f"{text[-1]}:{row_end}")
    output = run_slurm(*argv, empty_if=empty_if, extra={"SQUEUE_FORMAT2": ",".join(fields)})
    return _split(output, f"{row_end}\n", (*plain, *text), len(plain), mark)


def _split(
    output: str, row_end: str, names: Sequence[str], plain_count: int, mark: str
) -> Iterator[Row]:
    # Row by row: a list of a long queue's rows would take more memory than the output itself.
    start = 0
    while (end := output.find(row_end, start)) >= 0:
        row, start = output[start:end], end + len(row_end)
        values = row.split("|", plain_count)
        values += values.pop().split(mark)
        # Checked here, because zip(strict=) is slow for a hundred thousand rows.
        whole = len(values) == len(names)
        yield row, dict(zip(names, values)) if whole else None, True  # noqa: B905
    if leftover := output[start:]:
        yield leftover, None, False


def scontrol_show(entity: str, job: int) -> tuple[str, str]:
    """scontrol's text, and the mark that follows each time in it, as in StartTime=1700000000MARK.

    A time that is not set reads "None" or "Unknown", without the mark.
    """
    mark = new_mark()
    argv = "scontrol", "--oneliner", "--all", "--local", "show", entity, str(job)
    return run_slurm(*argv, extra={"SLURM_TIME_FORMAT": f"%s{mark}"}), mark


def new_mark() -> str:
    # It means nothing to --Format, strftime or `re`, and the brackets keep a user's text from
    # running into it. A time format may have 31 bytes.
    return f"<{os.urandom(8).hex()}>"
