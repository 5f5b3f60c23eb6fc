"""`report`, from histories that are made of the daemon's events."""

import csv
import json
import os
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from slingshot.history.pages import Page, read_page
from slingshot.history.reader import read_history
from slingshot.protocol import wire
from tests.support.cli import run_main
from tests.support.history import BOB, START, Run, runs_in, swept, write_history

HOUR = 3600
USED, IDLE, BRIEF = Run(1, quota=10, rule="big"), Run(2, uid=BOB, account="biology"), Run(3)
REFUSED, PATIENT, REQUEUED = Run(4, uid=BOB), Run(5), Run(5, run=1)


def life(run, start, end):
    return (start, run.registered()), (start, run.granted()), (end, run.deleted())


def in_order(*events):
    return sorted(events, key=lambda pair: pair[0])


SWEEPS = swept(100, {USED: 3, IDLE: 0}), swept(200, {USED: 7, IDLE: 0})
EVENTS = in_order(
    *life(USED, 0, 2 * HOUR),
    *life(IDLE, 0, HOUR),
    *life(BRIEF, HOUR, HOUR + 9),  # takes the room of the one before, in the same instant
    *SWEEPS,
    (300, REFUSED.refused()),
    (301, REFUSED.refused(1)),
    (400, PATIENT.refused()),
    *life(REQUEUED, 2 * HOUR, 2 * HOUR + 9),
    (500, Run(6).skipped()),
    (500, Run(5, uid=BOB).refused(code="not_owner", confirmed=False)),
    (500, Run(7).refused(code="not_owner", confirmed=False)),
)
JOBS = {"asked": 5, "granted": 4, "refused": 1, "used": 1, "unused": 1, "too_short": 2}


@pytest.fixture
def report(tmp_path, capsys):
    def report(*flags, histories=(EVENTS,)):
        files = []
        for number, events in enumerate(histories):
            path = tmp_path / f"{number}.db"
            if not path.exists():
                for event in events:
                    write_history(path, event)
            files += "--history", path
        status, output, messages = run_main(capsys, "report", *files, *flags)
        assert (status, messages) == (0, "")
        return json.loads(output) if "--json" in flags else output

    return report


def moment(second):
    return datetime.fromtimestamp(START + second, UTC).isoformat()


def test_each_job_counts_once_by_how_far_it_got(report):
    found = report("--json")
    assert (found["jobs"], found["refusals"]) == (JOBS, {"pool_full": 1})
    assert found["address_hours"] == 24.02
    pool = found["pool"]
    assert (pool["size"], pool["peak_reserved"], pool["peak_in_use"]) == (4086, 14, 7)
    assert [(q["quota"], q["jobs"], q["highest_peak"]) for q in found["quotas"]] == [
        (4, 1, 0),
        (10, 1, 7),
    ]


def test_second_daemon_adds_only_what_the_first_did_not_see(report):
    other = in_order(
        *SWEEPS, (1, USED.granted(1)), (302, REFUSED.refused(2)), (9, Run(8).refused())
    )
    found = report("--json", histories=(EVENTS, other))
    assert found["jobs"] == JOBS | {"asked": 6, "refused": 2}
    assert (found["address_hours"], found["pool"]["peak_reserved"]) == (24.02, 14)


def test_consecutive_periods_add_up(report):
    early, late = (report("--json", flag, moment(HOUR // 2)) for flag in ("--until", "--since"))
    assert (early["jobs"]["asked"], late["jobs"]["asked"]) == (4, 2)  # job 5 had a run in each
    assert (early["address_hours"], late["address_hours"]) == (7, 17.02)


def test_record_that_is_still_held_counts_up_to_the_latest_news(report):
    events = [(0, USED.registered()), (HOUR, REFUSED.refused())]
    found = report("--json", histories=[events])
    assert (found["address_hours"], found["pool"]["peak_reserved"]) == (10, 10)


@pytest.mark.parametrize(
    ("by", "asked"),
    [
        ("user", {"alice": 3, "bob": 2}),
        ("account", {"physics": 4, "biology": 1}),
        ("partition", {"main": 5}),
        ("QOS", {"normal": 5}),
        ("rule", {"big": 1, "": 4}),
    ],
)
def test_groups(report, by, asked):
    assert {g["name"]: g["jobs"]["asked"] for g in report("--json", "--by", by)["groups"]} == asked


def test_table_and_csv_give_the_figures(report):
    assert re.search(r"alice +3 +3 +1 +0 +2 +0 +20.02\n", report("--by=user"))
    assert list(csv.reader(report("--csv").splitlines())) == [
        [
            "jobs",
            "asked",
            "granted",
            "used",
            "unused",
            "too_short",
            "refused",
            "address_hours",
            "refused_pool_full",
        ],
        ["all", "5", "4", "1", "1", "2", "1", "24.02", "1"],
    ]


def test_names_stay_text_in_the_page_and_in_a_spreadsheet(report, tmp_path):
    names = ["=1+1", "@SUM(A1)", "-2", "007", 'a,"b', "<script>alert(1)</script>"]
    events = [(n, Run(n + 10, account=name).granted()) for n, name in enumerate(names)]
    page = tmp_path / "page.html"
    rows = report("--by=account", "--csv", "--html", page, histories=[[*events, *EVENTS[:1]]])
    cells = {row[0] for row in csv.reader(rows.splitlines()[1:])} - {"physics"}
    assert cells == {name if name[0] == "a" else f"'{name}" for name in names}
    assert ">&lt;script&gt;alert(1)&lt;/script&gt;</td>" in page.read_text()
    assert not re.search(r"<script|<link|<img|href=|src=|url\(http", page.read_text())


def test_page_has_the_pool_the_outcomes_and_quota_against_use(report, tmp_path):
    report("--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("<svg") == 1


def test_period_without_jobs_is_an_answer(report, tmp_path):
    assert "No job asked." in report("--since", moment(3 * HOUR))
    report("--since", moment(3 * HOUR), "--by=rule", "--html", tmp_path / "page.html")


def test_file_that_is_no_history_is_named(tmp_path, capsys):
    (tmp_path / "notes").write_text("This is no database, but it is long enough to look for one.")
    status, _, message = run_main(capsys, "report", "--history", tmp_path / "notes")
    assert status == 1
    assert "notes is damaged" in message


def test_folder_or_empty_copy_is_not_taken_for_a_history_without_jobs(tmp_path, capsys):
    status, _, message = run_main(capsys, "report", "--history", tmp_path)
    assert (status, "is not a file" in message) == (1, True)
    (tmp_path / "copy").touch()
    assert "holds no job" in run_main(capsys, "report", "--csv", "--history", tmp_path / "copy")[2]


def test_period_that_begins_before_the_history_says_so(report):
    assert "the history has nothing before" in report("--since", moment(-HOUR))
    assert report("--json", "--since", moment(-HOUR))["known_since"] == START
    assert "nothing before" not in report() + report("--since", moment(HOUR))


def test_period_begins_with_what_pruning_has_left(report, tmp_path):
    report()
    with closing(sqlite3.connect(tmp_path / "0.db")) as database, database:
        database.execute("UPDATE about SET created = ?", [START - 1000 * HOUR])
    assert report("--json")["since"] == START


def test_pages_fit_a_reply_and_together_hold_every_run(tmp_path):
    runs = [
        Run(job, run, account=os.urandom(50).hex()) for job in range(1, 400) for run in range(3)
    ]
    path = write_history(tmp_path / "history.db", *((0, run.granted()) for run in runs))
    rows, after = [], 0
    with read_history(path) as reader:
        while page := Page.unpack(
            packed := read_page(reader, "runs", 0, 2**32 - 1, after).pack()
        ).rows:
            assert len(packed) < wire.MAX_REPLY_BYTES / 2
            rows, after = rows + page, page[-1][0]
    assert rows == [list(run) for run in runs_in(path)]
