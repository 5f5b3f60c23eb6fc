"""`report`, from histories that are made of the daemon's events."""

import csv
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from slingshot.errors import LIMITS, Limit
from slingshot.events import Deleter, JobsSeen
from slingshot.history.reader import read_history
from slingshot.model import Job
from slingshot.protocol import wire
from slingshot.protocol.pages import Page, read_page
from tests.support.cli import run_main
from tests.support.history import (
    BOB,
    SAMPLES,
    START,
    Run,
    runs_in,
    swept,
    write_history,
    write_marks,
)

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
JOBS |= {"failed": 0, "ran_without": 1, "fate_unknown": 0, "waited": 0, "at_quota": 0}
ALWAYS = 0, 10**9, "recording"


@pytest.fixture
def report(tmp_path, capsys):
    def report(*flags, histories=(EVENTS,), marks=(ALWAYS,), warning=""):
        files = []
        for number, events in enumerate(histories):
            path = tmp_path / f"{number}.db"
            if not path.exists():
                for event in events:
                    write_history(path, event)
                write_marks(path, *marks)
            files += "--history", path
        status, output, messages = run_main(capsys, "report", *files, *flags)
        assert status == 0
        assert warning in messages if warning else not messages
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
    assert found["jobs"] == JOBS | {"asked": 6, "refused": 2, "ran_without": 2}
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
    assert re.search(r"alice +3 +3 +1 +0 +0 +100.0% +20.02\n", report("--by=user"))
    assert report("--csv").splitlines() == [
        "jobs,asked,granted,used,unused,too_short,refused,address_hours,failed,ran_without,"
        "fate_unknown,waited,at_quota,longest_wait,node_hours_eligible,node_hours_served,"
        "node_hours_share,node_hours_jobs_left_out,refused_pool_full",
        "all,5,4,1,1,2,1,24.02,0,1,0,0,0,0,0.2328,0.2322,0.997613365,0,1",
    ]


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement, values)


def words(output):
    return " ".join(output.split())


def ran(run, start, end):
    """A granted job whose end the daemon saw."""
    return *life(run, start, end)[:2], swept(end - 1, {run: 0}), (end, run.deleted())


def turned_away(run, start, end, require=False, limit=None, **refusal):
    event = run.refused(**refusal)
    event = event._replace(request=event.request._replace(require=require), limit=limit)
    ended = Job([run.job.leader._replace(state="COMPLETED", end_time=START + end)])
    return (start, event), (end + 5, JobsSeen({run.name.job: ended}))


LATE = Run(3, nodes=4)
RELEASED = Run(4, nodes=100)


@pytest.mark.parametrize(
    ("events", "eligible", "served"),
    [
        (ran(Run(1, nodes=10), 0, 2 * HOUR), 20, 20),
        (turned_away(Run(2, nodes=5), 0, 2 * HOUR), 10, 0),
        ([(0, LATE.refused()), *ran(LATE, HOUR, 3 * HOUR)], 12, 8),
        ([(0, LATE.skipped()), *ran(LATE, HOUR, 3 * HOUR)], 8, 8),
        ([(HOUR, LATE.granted(waited=HOUR / 4)), *ran(LATE, HOUR, 3 * HOUR)], 9, 8),
        ([(HOUR, LATE.granted(waited=999 * HOUR)), *ran(LATE, HOUR, 3 * HOUR)], 12, 8),
        ([*turned_away(PATIENT, 0, HOUR), *ran(REQUEUED, 5 * HOUR, 6 * HOUR)], 4, 2),
        (
            [
                (0, RELEASED.granted()),
                (HOUR, RELEASED.deleted("forced", Deleter.RELEASE)),
                turned_away(RELEASED, 0, 4 * HOUR)[1],
            ],
            400,
            100,
        ),
    ],
    ids=["granted", "refused", "late", "small-first", "waited", "boasts", "requeued", "released"],
)
def test_node_hours_run_from_the_first_request_to_the_end(report, events, eligible, served):
    assert report("--json", histories=[events])["node_hours"] == {
        "interrupted_runs": 0,
        "eligible": eligible,
        "served": served,
        "share": pytest.approx(served / eligible),
        "jobs_left_out": 0,
        "refused_jobs_left_out": 0,
    }


def test_node_hours_of_earlier_jobs_count_within_the_period_and_by_group(report):
    events = *ran(Run(1, nodes=3), 0, 9 * HOUR), *turned_away(Run(2, uid=BOB, nodes=1), 0, 9 * HOUR)
    flags = "--since", moment(HOUR), "--until", moment(3 * HOUR), "--by=user"
    found = report("--json", *flags, histories=[events])
    assert (found["jobs"]["asked"], found["node_hours"]["share"]) == (0, 0.75)
    hours = {group["name"]: group["node_hours"]["served"] for group in found["groups"]}
    assert (hours, found["causes"][0]["node_hours"]) == ({"alice": 6, "bob": 0}, 2)
    assert "(75.0%); jobs that never asked are not counted. No new job" in words(report(*flags))


def test_jobs_whose_steps_were_all_skipped_make_no_group_and_no_share(report):
    found = report("--json", "--by=user", histories=[[(0, Run(6).skipped())]])
    assert (found["groups"], found["node_hours"]["share"]) == ([], None)


def test_share_that_leaves_a_refusal_out_is_never_shown_as_all(report, tmp_path):
    events = *ran(USED, 0, HOUR), (9, REFUSED.refused(code="slurm_error", confirmed=False))
    output = words(report(histories=[events]))
    assert "leaves out 1 job of unknown size or end, so it is too high" in output
    assert "(slurm_error) 0 1 0+ " in output
    report("--html", tmp_path / "page.html")
    assert "<dd>&lt;100.0%</dd>" in (tmp_path / "page.html").read_text()


def test_refusals_of_the_first_format_are_left_out_and_have_no_limit(tmp_path, capsys):
    copy = shutil.copy(SAMPLES[1], tmp_path)
    found = json.loads(run_main(capsys, "report", "--json", "--history", copy)[1])
    assert found["node_hours"]["refused_jobs_left_out"] >= found["jobs"]["refused"] > 0
    assert {cause["limit"] for cause in found["causes"]} == {None}


def test_failed_jobs_are_told_from_those_that_ran_without_by_the_real_limit(report, tmp_path):
    events = [
        *turned_away(Run(1), 0, 9, require=True, limit=Limit.SHARE),
        *turned_away(Run(2), 0, 9, limit=Limit.SHARE),
        *turned_away(Run(3), 0, 9, limit=Limit.UNLICENSED),
        *turned_away(Run(4), 0, 9),
        (0, Run(5).granted(waited=200)),
        *turned_away(Run(5), 5, 9, require=True, code="fm_error"),
        (0, Run(6).granted(waited=0.02)),
        swept(1, {Run(5): 0, Run(6): 4}),
    ]
    report(histories=[events])
    sql(tmp_path / "0.db", "UPDATE runs SET failure = NULL WHERE job = 4")  # as 0.2.0 sends it
    found, output = report("--json"), words(report())
    fates = "failed", "ran_without", "fate_unknown"
    assert {(c["code"], c["limit"]): [c[fate] for fate in fates] for c in found["causes"]} == {
        ("pool_full", "share"): [1, 1, 0],
        ("pool_full", "unlicensed"): [0, 1, 0],
        ("pool_full", None): [0, 0, 1],
        ("fm_error", None): [1, 0, 0],
    }
    assert (
        "Of 6 jobs, 2 failed for lack of collectives and 2 ran without. For 1 more, it is unknown "
        "which. 1 waited, the longest for 3 min. 1 reached their quota."
    ) in output
    assert "pool_share was used up" in output
    assert LIMITS[Limit.POOL] not in output


def test_first_table_stays_short_and_leaves_no_cause_out(report):
    codes = "paused", "fm_error", "too_slow", "busy", "queued", "from_the_future"
    output = report(histories=[[(0, Run(n).refused(code=c)) for n, c in enumerate(codes, 1)]])
    first, rest = output.split("All causes")
    assert re.search(r"3 other causes, listed below +0 +3 ", first)
    assert all(f"({code})" in rest for code in codes)


def test_gap_is_announced_in_every_form(report, tmp_path):
    marks = (0, HOUR, "recording"), (3 * HOUR, 4 * HOUR, "recording")
    until, warning = ("--until", moment(4 * HOUR)), "This period is only partly covered"
    assert report(*until, marks=marks).splitlines()[1].startswith(f"Warning: {warning}")
    assert "missing for 2 h of it (50.0%)" in words(report(*until))
    gap = {"since": START + HOUR, "until": START + 3 * HOUR, "detail": None}
    found = report(*until, "--json", warning=warning)
    assert found["coverage"] == {"share": 0.5, "partial": True, "gaps": [gap]}
    report(*until, "--csv", warning=warning)
    report(*until, "--html", tmp_path / "page.html", warning=warning)
    assert f"</header>\n<aside>{warning}" in (tmp_path / "page.html").read_text()


def test_history_without_marks_is_not_known_to_lack_jobs(report):
    output = words(report("--since", moment(3 * HOUR), marks=[]))
    assert "Warning: None of this period is known to have been recorded" in output
    assert "No job was recorded, but some may have asked." in output


def test_restart_is_a_gap_without_a_warning_and_rounding_makes_none(report):
    marks = (0.7, 100, "recording"), (102, HOUR, "recording")
    found = report("--json", "--until", moment(HOUR), histories=[ran(USED, 1, 999)], marks=marks)
    assert (found["since"], found["coverage"]["partial"]) == (START, False)
    assert [gap["since"] for gap in found["coverage"]["gaps"]] == [START + 100]


def test_daemons_cover_for_each_other_and_an_action_shows_once(report, tmp_path):
    def marks(late):
        acts = (10, "pause"), (12, "resume"), (14, "pause")
        return [(time + late, time + late, action, "why", "root") for time, action in acts]

    report(histories=[EVENTS, EVENTS, EVENTS], marks=[])
    write_marks(tmp_path / "0.db", (0, 60, "recording"), (10, 20, "paused", "why"), *marks(0))
    write_marks(tmp_path / "1.db", (0, 30, "recording"), *marks(0))
    write_marks(tmp_path / "2.db", (50, 99, "recording"), (11, 21, "paused", "why"), *marks(1))
    found = report("--json", "--until", moment(99), histories=[EVENTS] * 3)
    assert found["coverage"] == {"share": 1, "partial": False, "gaps": []}
    assert found["pauses"] == [{"since": START + 10, "until": START + 21, "detail": "why"}]
    assert [one["action"] for one in found["actions"]] == ["pause", "resume", "pause"]


def test_chart_marks_trouble_without_any_reservation_and_lists_are_bounded(report, tmp_path):
    marks = [(0, 9000, "recording"), (10, 500, "outage", "no answer"), (600, 700, "paused", "")]
    marks += [(1000 + 100 * n, 1001 + 100 * n, "lost", "disk full") for n in range(50)]
    marks += [(100 * n, 100 * n, "reload", "") for n in range(50)]
    report(
        "--until",
        moment(9000),
        "--html",
        tmp_path / "page.html",
        histories=[[]],
        marks=marks,
        warning="holds no job",
    )
    page = (tmp_path / "page.html").read_text()
    assert all(f'<i class="{kind}" style=' in page for kind in ("outage", "pause", "gap"))
    for text in "Cluster (unknown)", "no answer", "disk full", "And 32 shorter", "And 30 earlier":
        assert text in page


@pytest.mark.parametrize("text", ["\t=1", "\r\n=1", 'a"\n=1', "a;=1", 'a; "@1', "<b>\x1b[2J\u202e"])
def test_any_text_of_a_file_stays_text(report, tmp_path, text):
    report(marks=[ALWAYS, (1, 1, "pause", text, text), (1, 2, "paused", text)])
    path, page = tmp_path / "0.db", tmp_path / "page.html"
    sql(path, "UPDATE runs SET cluster = ?1, rule = ?1, last_refusal = ?1, last_limit = ?1", text)
    for table in "pool", "marks":
        sql(path, f"UPDATE {table} SET cluster = ?", text)
    rows = report("--by=rule", "--csv", "--html", page)
    for delimiter in ",;":
        cells = [cell for row in csv.reader(rows.splitlines(), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if re.match(r'[\s"]*[-+=@]', cell)]
    assert len(rows.splitlines()) == 2
    assert (
        "<b>"
        not in page.read_text().partition("<figure>")[0]
        + page.read_text().partition("</figure>")[2]
    )
    assert not re.search("[\t\r\x1b\u202e]", report("--by=rule") + page.read_text())


def test_names_stay_text_in_the_page_and_in_a_spreadsheet(report, tmp_path):
    names = ["=1+1", "@SUM(A1)", "-2", "+2", "007", 'a,"b', "<script>alert(1)</script>"]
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
    assert (
        report("--json", "--since", moment(-HOUR), warning="nothing before")["known_since"] == START
    )
    assert "nothing before" not in report() + report("--since", moment(HOUR))


def test_period_begins_with_what_pruning_has_left(report, tmp_path):
    report()
    sql(tmp_path / "0.db", "UPDATE about SET created = ?", START - 1000 * HOUR)
    assert report("--json")["since"] == START


def test_pages_fit_a_reply_and_together_hold_every_run(tmp_path):
    runs = [
        Run(job, run, account=os.urandom(50).hex()) for job in range(1, 400) for run in range(3)
    ]
    path = write_history(tmp_path / "history.db", *((0, run.granted()) for run in runs))
    rows, after = [], 0
    with read_history(path) as reader:
        while page := Page.unpack(packed := read_page(reader, "runs", 0, 2**32 - 1, after)).rows:
            assert len(packed) < wire.MAX_REPLY_BYTES / 2
            rows, after = rows + page, page[-1][0]
    assert rows == [list(run) for run in runs_in(path)]
