"""Jobs that are written as sacct writes them read back the same, or are refused with a cause."""

import io
import re
import time
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from slingshot.errors import SlingshotError
from slingshot.slurm.sacct import read_saved
from tests.support.examples import REPEATABLE

SEEDED = settings(REPEATABLE, max_examples=100)
T = 1772359200
NEEDED = ["JobID", "Start", "End", "NNodes", "Account"]
OTHERS = ["NCPUS", "Submit", "State", "MaxRSS", "AllocTRES"]
TEXTS = ["JobName", "Constraints", "Comment", "WorkDir", "SubmitLine"]
DELIMITERS = ["|", ",", ";", "\t", "^", "||", "<=>"]
WORDS = ["fit", "é", "日本", " ", "#", "+", "-", "physics", "Unknown"]
NUMBERS = ["7", "128", "1K", "5.0"]
WIDTHS = {"JobID": -12, "Start": 19, "End": 19, "Submit": 19}
REFUSAL = re.compile(
    r"jobs.txt, line [0-9]+: .*(holds the delimiter or a line break|header's columns differ)"
    r".* sacct .* -o JobID,Start,End,NNodes,State,Account"
)


class Run(NamedTuple):
    id: str
    start: int
    parts: list[tuple[int, int]]  # the seconds and nodes between its resizes
    account: str
    texts: list[str]

    def expected(self):
        end = self.start + sum(seconds for seconds, _ in self.parts)
        node_seconds = sum(seconds * nodes for seconds, nodes in self.parts)
        return self.start, self.id, end, self.parts[0][1], self.account, node_seconds


@st.composite
def runs(draw, pieces):
    texts = st.lists(st.sampled_from(pieces), max_size=6).map("".join)
    sizes = some([1, 2, 7, 128, 1024], min_size=1, max_size=3)
    found = []
    for number in range(draw(st.integers(1, 3))):
        job = f"{700120 + number}{draw(st.sampled_from(['', '_3']))}"
        start, account = T + draw(st.integers(0, 50)), draw(st.sampled_from(["physics", "fit"]))
        words = [draw(texts) for _ in TEXTS]
        for _ in range(draw(st.integers(1, 2))):  # it may be requeued
            parts = [(draw(st.integers(1, 50)), n) for n in sorted(draw(sizes), reverse=True)]
            found.append(Run(job, start, parts, account, words))
            start = found[-1].expected()[2] + draw(st.integers(1, 9))
    return found


def rows_of(run, since, until, shown, keeps_start):
    """What sacct -D prints at the time `until`. Slurm 22.05 `keeps_start` at a resize."""
    start = run.start
    for number, (seconds, nodes) in enumerate(run.parts, 1):
        end, state = start + seconds, "RESIZING" if number < len(run.parts) else "CANCELLED by 7"
        row = dict(zip(TEXTS, run.texts, strict=True)) | {
            **{"JobID": run.id, "Account": run.account, "State": state, "MaxRSS": ""},
            **{"Submit": shown(start - 5), "End": shown(end)},
            "Start": shown(run.start if keeps_start else start),
            **{"NNodes": "1K" if nodes == 1024 else str(nodes), "NCPUS": str(nodes * 64)},
            "AllocTRES": f"cpu={nodes * 64},node={nodes}",
        }
        if end > until:
            row |= {"End": "Unknown", "State": "RUNNING"}
        if start <= until and end >= since:
            yield row
            yield row | {"JobID": f"{run.id}.extern", "JobName": "extern", "MaxRSS": "12K"}
        start = end


def delimited(delimiter, ending):
    def write(columns, rows):
        lines = [columns, *([row[name] for name in columns] for row in rows)]
        return "".join(f"{delimiter.join(line)}{delimiter * ending}\n" for line in lines).encode()

    return write


def fixed(columns, rows):
    def cell(name, value):
        width, text = WIDTHS.get(name, 11), value.encode()
        text = text if len(text) <= abs(width) else text[: abs(width) - 1] + b"+"
        return b"%*s " % (width, text)

    dashes = {name: "-" * abs(WIDTHS.get(name, 11)) for name in columns}
    lines = [dict(zip(columns, columns, strict=True)), dashes, *rows]
    return b"".join(b"".join(cell(n, line[n]) for n in columns) + b"\n" for line in lines)


def local(second):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(second))


def check(data, write, columns, pieces):
    jobs = data.draw(runs(pieces))
    style = data.draw(st.tuples(st.sampled_from([str, local]), st.booleans()))
    middle = T + data.draw(st.integers(0, 150))
    periods = data.draw(st.sampled_from([[(0, 2 * T)], [(0, middle), (middle, 2 * T)]]))
    saved = b"".join(
        write(columns, [row for run in jobs for row in rows_of(run, *period, *style)])
        for period in periods
    )
    lines = io.TextIOWrapper(io.BytesIO(saved), "utf-8", "surrogateescape")
    past = read_saved(lines, "jobs.txt", ["Account"], print)
    found = [(*job[:4], job.names[2], job.node_seconds) for job in past.jobs]
    assert found == sorted(run.expected() for run in jobs)
    assert past.doubts == []


def some(names, **sizes):
    return st.lists(st.sampled_from(names), unique=True, **sizes)


@SEEDED
@given(st.data(), st.sampled_from(DELIMITERS), st.booleans(), some(OTHERS + TEXTS, min_size=2))
def test_any_text_in_any_column_is_read_right_or_refused(data, delimiter, ending, more):
    columns = data.draw(st.permutations(NEEDED + more))
    pieces = [*WORDS, *NUMBERS, str(T), "start", "end", '"', "\r", *[delimiter, "\n"] * 4]
    try:
        check(data, delimited(delimiter, ending), columns, pieces)
    except SlingshotError as refusal:
        if not REFUSAL.fullmatch(str(refusal)):
            raise


@SEEDED
@given(st.data(), st.sampled_from(DELIMITERS), st.booleans(), st.sampled_from(TEXTS))
def test_delimiters_in_one_column_are_always_read(data, delimiter, ending, text):
    columns = data.draw(st.permutations([*NEEDED, *OTHERS[:-1], text]))
    pieces = [*WORDS, *NUMBERS, str(T), "start", "end", *[delimiter] * 8]
    check(data, delimited(delimiter, ending), columns, pieces)


@SEEDED
@given(st.data(), st.sampled_from(DELIMITERS), st.booleans(), st.integers(0, len(TEXTS)))
def test_broken_words_on_both_sides_of_the_needed_columns_are_always_read(
    data, delimiter, ending, before
):
    texts = data.draw(st.permutations(TEXTS))
    columns = ["NCPUS", *texts[:before], *NEEDED, *texts[before:], "Submit"]
    check(data, delimited(delimiter, ending), columns, [*WORDS, *[delimiter, "\n"] * 4])


@SEEDED
@given(st.data(), st.permutations(NEEDED + OTHERS + TEXTS))
def test_default_layout_is_always_read(data, columns):
    check(data, fixed, columns, [*WORDS, *NUMBERS, "start ", "end ", '"', "|", "\n", "\rx"])
