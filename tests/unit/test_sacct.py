"""sacct's output reads the same however it was saved, or the message names the line."""

import io
import time

import pytest

from slingshot.errors import SlingshotError
from slingshot.slurm.past_jobs import PastJob
from slingshot.slurm.sacct import query, read_saved
from tests.support.cluster import write_script

CLEAN = """JobID|Start|End|NNodes|Partition
7|2026-03-01T10:00:00|2026-03-01T11:00:00|1536|gpu
8_1|2026-03-01T10:30:00|2026-03-02T10:30:05|2|main
"""
TEN = 1772359200  # 2026-03-01T10:00:00 in UTC
JOBS = [
    PastJob(TEN, "7", TEN + 3600, 1536, ("gpu", "", "", "", "")),
    PastJob(TEN + 1800, "8_1", TEN + 1800 + 86405, 2, ("main", "", "", "", "")),
]
DEFAULT_LAYOUT = """\
JobID                      Start                 End   NNodes  Partition
------------ ------------------- ------------------- -------- ----------
7            2026-03-01T10:00:00 2026-03-01T11:00:00    1.50K        gpu
7.batch      2026-03-01T10:00:00 2026-03-01T11:00:00        1
8_1          2026-03-01T10:30:00 2026-03-02T10:30:05        2       main
"""
FORMS = {
    "clean": CLEAN,
    "default layout": DEFAULT_LAYOUT,
    "-p": CLEAN.replace("\n", "|\n"),
    "CRLF, blank lines, no last line end": CLEAN.replace("\n", "\r\n\r\n").rstrip(),
    "commas": CLEAN.replace("|", ","),
    "tabs": CLEAN.replace("|", "\t"),
    "blanks round the fields": CLEAN.replace("|", " | "),
    "a spreadsheet": "March;;;;\n" + CLEAN.replace("|", ";").replace("T1", " 1") + ";;;;\n",
    "quoted": "".join(f'"{line}"\n' for line in CLEAN.replace("|", '","').splitlines()),
    "under its command": "$ sacct -X -P -o JobID,Start,End,NNodes,Partition\n" + CLEAN,
    "two periods joined": CLEAN.replace("2026-03-02T10:30:05", "Unknown") + CLEAN,
    "with jobs that never ran": CLEAN
    + "9_[1-5]|Unknown|Unknown|4|a,b\n10|None|2026-03-01T10:00:00|4|a\n"
    + "11|2026-03-01T10:00:00|2026-03-01T10:00:00|4|a\n",
    "-p under the header of -P": CLEAN.replace("\n", "|\n").replace("|\n", "\n", 1),
    "another delimiter": CLEAN.replace("|", "<>"),
    "-P and -p joined": CLEAN + CLEAN.replace("\n", "|\n"),
    "a pending array with commas": CLEAN.replace("|", ",") + "9_[1,3],Unknown,Unknown,4,a,b\n",
    "cut values in rows that are ignored": DEFAULT_LAYOUT
    + "700123.exte+ 2026-03-01T10:00:00 2026-03-01T11:00:00        1\n"
    + "700124_[1-1+             Unknown             Unknown        1 gpu,main,+\n",
    "saved by pandas": f""",JobID,Start,End,NNodes,Partition,JobName,Account
0,7,{TEN}.0,{TEN + 3600}.0,1536.0,gpu,"a,1
b",x
1,8_1,{TEN + 1800}.0,{TEN + 88205}.0,2.0,main,,x
2,9,,,1.0,"a,b",,x
""",
    "a pipe in a name, and an empty last field": f"""\
JobID|JobName|NCPUS|NNodes|Submit|Start|End|Partition|MaxRSS
7|fit|score|128|1536|{TEN - 5}|{TEN}|{TEN + 3600}|gpu|
8_1|x|4|2|{TEN - 5}|{TEN + 1800}|{TEN + 88205}|main|
""",
    "names like a comment and a header": f"""JobName|JobID|Start|End|NNodes|Partition
#1|7|{TEN}|{TEN + 3600}|1536|gpu
start|end|8_1|{TEN + 1800}|{TEN + 88205}|2|main
""",
    "a row whose every line is like a comment": f"""JobName|JobID|Comment|Start|End|NNodes|Partition
#a|7|b
#c|{TEN}|{TEN + 3600}|1536|gpu
|8_1||{TEN + 1800}|{TEN + 88205}|2|main
""",
    "other columns in another order": f"""partition|ALLOCNODES|JobName|elapsed|jobid|start
main|2|a|b|"c|1-00:00:05|8_1|{TEN + 1800}
gpu|1536||01:00:00|7|2026-03-01T11:00:00+01:00
""",
}


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    set_zone("UTC")
    yield set_zone
    monkeypatch.undo()
    time.tzset()


def read(text, names=("Partition",)):
    return read_saved(io.StringIO(text), "jobs.txt", names, lambda _: None)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_jobs(form):
    assert read(FORMS[form]).jobs == JOBS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: found no header"),
        (CLEAN.encode("utf-16").decode(errors="replace"), "line 1: this is not UTF-8"),
        (CLEAN.partition("\n")[2], "line 1: found no header"),
        (CLEAN.replace("End", "Eligible"), "line 1: the header has no column End"),
        (CLEAN.replace("Partition", "State"), "no column Partition, which a rule"),
        (CLEAN.replace("2026-03-01T10:30:00", "03/01/2026 10:30"), 'line 3: the Start "03/01/2026'),
        (CLEAN.replace("2026-03-01T10:30:00", "10:30:00"), 'line 3: the Start "10:30:00"'),
        (CLEAN.replace("2026-03-01T11:00:00", "2026-02-30T11:00:00"), "line 2: the End"),
        (CLEAN.replace("T11:00:00", "T09:30:00"), r"line 2: the job ends \(.*\) before it starts"),
        (CLEAN.replace("1536", "1.23K"), 'line 2: "1.23K" is not an exact number of nodes'),
        (CLEAN.replace("1536", "1.536"), 'line 2: "1.536" is not an exact number of nodes'),
        (CLEAN[:-10], "line 3: the header has 5 columns, but this line 3"),
        (CLEAN + "JobID|End|Start|NNodes|Partition\n", "line 4: this header's columns differ"),
        (DEFAULT_LAYOUT.replace("      main", "productio+"), "line 5: sacct has cut the Partition"),
        (
            CLEAN.replace("JobID", "Cluster").replace("7|", "a|"),
            "line 3: this job is from a second cluster",
        ),
        ('{\n  "jobs": [{"start": 1, "end": 2}]}', "line 1: this is JSON or YAML"),
        ("%YAML 1.1\n---\njobs:\n", "line 1: this is JSON or YAML"),
        (CLEAN.replace("|", ":"), "line 2: .* a value holds the delimiter"),
        (CLEAN.replace("|gpu", "|1|a"), "line 2: the header has 5 columns, but this line 6"),
        (DEFAULT_LAYOUT.replace("8_1 ", "8_1"), "line 5: this line's values are not under"),
        (DEFAULT_LAYOUT.replace("8_1         ", "70012345_10+"), "line 5: sacct has cut the JobID"),
        (
            f"JobID|Start|End|NNodes|JobName|Partition|Comment\n7|{TEN}|{TEN + 9}|2|a|b|a|b|c",
            "line 2: a job's name or other text holds the delimiter .* Partition cannot be told",
        ),
        (
            f"Start|NNodes|Partition|JobName|End|WorkDir|Comment\n{TEN}|2|a|a||{TEN + 9}|b\n|\n",
            "line 2: .* End cannot be told",
        ),
        *(
            (f"{header}\n{row}\n{damaged}\n{row}\n", "line 3: .* the line is damaged")
            for header, row in [
                ("JobName|JobID|Start|End|NNodes|Partition", f"x|7|{TEN}|{TEN + 9}|2|a"),
                ("JobID|JobName|Start|End|NNodes|Partition", f"7|x|{TEN}|{TEN + 9}|2|a"),
                ("JobID|Start|End|NNodes|Partition|JobName", f"7|{TEN}|{TEN + 9}|2|a|x"),
            ]
            for damaged in (row[:6], row.replace(str(TEN), "noon"), row.replace("|", ","))
        ),
        (CLEAN.replace("JobID", "JobName").replace("8_1", "batch"), "line 3: steps cannot be told"),
    ],
)
def test_ambiguous_file_is_refused_with_its_line_and_the_command_to_use(text, message):
    with pytest.raises(SlingshotError, match=message) as refusal:
        read(text)
    assert str(refusal.value).startswith("jobs.txt, line ")
    assert refusal.value.remedy.endswith("-S DATE -o JobID,Start,End,NNodes,State,Partition")


NAMED = "JobID|JobName|Start|End|NNodes"
FIRST, SECOND = f"1|x|{TEN}|{TEN + 9}|4", f"2|y|{TEN + 20}|{TEN + 29}|2"
BOTH = [(TEN, TEN + 9, 4), (TEN + 20, TEN + 29, 2)]


def runs(*lines):
    return [(job.start, job.end, job.nodes) for job in read("\n".join(lines), ()).jobs]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *((column, "") for column in ("NCPUS", "ReqNodes", "TotalCPU", "Elapsed", "Submit")),
        *[("Submit", "Unknown"), ("State", "CANCELLED+"), ("Priority", "4.29E+09")],
    ],
)
def test_odd_value_that_is_not_needed_does_no_harm(column, value):
    assert runs(f"{NAMED}|{column}", f"{FIRST}|{value}", f"{SECOND}|{value}") == BOTH


@pytest.mark.parametrize("delimiter", "|,")
@pytest.mark.parametrize(
    "lines",
    [
        [f"job{FIRST}", f"a3f9c{SECOND}"],
        [FIRST, "3|x|None|None|", SECOND],
        [f"#{SECOND}", FIRST, f"#3|x|{TEN}|{TEN + 5}|8", SECOND, f"# {FIRST}"],
        ["# week 1| 2026", FIRST, "# week 2| 2026", NAMED, "# a| 1", f"job{SECOND}"],
        [f"{FIRST}|", f"{SECOND}|"],
    ],
    ids=["anonymised", "never ran", "commented out", "comments", "-p"],
)
def test_edited_file_with_names_is_read(lines, delimiter):
    assert runs(*(line.replace("|", delimiter) for line in (NAMED, *lines))) == BOTH


def test_odd_values_do_not_hide_a_shift():
    header = "JobID|JobName|NCPUS|NNodes|Submit|Start|End|MaxRSS"
    with pytest.raises(SlingshotError, match=r"line 2: .* the line is damaged"):
        runs(header, f"7|fit||128|1|{TEN - 5}|{TEN}|{TEN + 9}")


@pytest.mark.parametrize("before", [[], [f"job{FIRST}"], ["# a| 1"]])
def test_damaged_row_is_refused_wherever_it_is(before):
    with pytest.raises(SlingshotError, match="the line is damaged"):
        runs(NAMED, *before, FIRST.replace("|4", "|n/a"), SECOND)


def test_quote_that_is_never_closed_is_text():
    assert runs("JobID,Start,NNodes,Comment,End", f'1,{TEN},4,",{TEN + 9}') == BOTH[:1]


def test_piece_of_a_broken_row_is_not_taken_for_an_odd_row():
    assert read(f"{NAMED}\n7|a\nb|c|{TEN}|{TEN + 9}|4", ()).jobs[0].id == "7"
    assert runs(NAMED, "7|a|||", f"b|{TEN}|{TEN + 9}|4", SECOND) == BOTH


@pytest.mark.parametrize("job", ["", "job"])
@pytest.mark.parametrize(("row", "name"), [("{},{},{},{},{}", '"a\n2 b"'), ("{}|" * 5, "a\n2 b")])
def test_line_break_before_a_digit_in_the_last_column(row, name, job):
    lines = [row.format(f"{job}{n}", *run, name) for n, run in enumerate(BOTH)]
    assert runs(row.format("JobID", "Start", "End", "NNodes", "JobName"), *lines) == BOTH


def test_step_whose_id_is_cut_before_its_dot_is_left_out_but_a_later_task_is_not():
    table = DEFAULT_LAYOUT.replace("7           ", "12345678_101")
    table = table.replace("7.batch     ", "12345678_10+")
    assert [job.id for job in read(table).jobs] == ["12345678_101", "8_1"]
    with pytest.raises(SlingshotError, match="line 6: sacct has cut the JobID"):
        read(table + "12345678_10+ 2026-03-03T10:00:00 2026-03-03T11:00:00        1\n")


def test_time_zone_is_named_only_if_it_mattered(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    assert read(CLEAN).time_zone == "CET/CEST"
    assert read(f"Start|End|NNodes\n{TEN}|2026-03-02T10:00:00Z|2", ()).time_zone is None


@pytest.mark.parametrize("step", [[], [f"9.batch|1|{TEN}|00:20:00"]])
def test_longest_elapsed_of_a_job_in_joined_files_counts(step):
    lines = [f"9|4|{TEN}|{length}" for length in ("00:20:00", "00:40:00", "01:00:00")]
    past = read("\n".join([*(f"JobID|NNodes|Start|Elapsed\n{line}" for line in lines), *step]), ())
    assert ([job.end - TEN for job in past.jobs], past.doubts) == ([3600], [])


@pytest.mark.parametrize("name", ["Other", "JobName"])
@pytest.mark.parametrize(
    ("column", "ends"),
    [("ElapsedRaw", (60, 90)), ("ElapsedRaw", (60, 60)), ("End", (TEN + 9,) * 2)],
)
def test_two_tasks_with_one_id_are_told_apart_by_their_raw_ids_or_else_doubted(column, ends, name):
    tasks = "".join(f"4|{raw}|x|2|{TEN}|{end}\n" for raw, end in enumerate(ends, 4))
    text = f"JobID|JobIDRaw|{name}|NNodes|Start|{column}\n{tasks}"
    for past in read(text, ()), read(text.replace("|x|", ".0|x|"), ()):
        assert ([job.id for job in past.jobs], past.doubts) == (["4", "5"], [])
    for files in 1, 2:
        past = read(text.replace("JobIDRaw", "NCPUS") * files, ())
        assert len(past.jobs) == 1
        assert "1 job id had rows so alike that they counted as one job" in past.doubts[0]


def test_raw_id_does_not_part_a_heterogeneous_job_or_make_a_job_of_a_step():
    ids = "5+0|5", "5+1|6", "7_1|8", "7_1.0|8", "9|"
    text = "JobID|JobIDRaw|Start|End|NNodes\n" + "".join(f"{i}|{TEN}|{TEN + 9}|2\n" for i in ids)
    assert [(job.id, job.nodes) for job in read(text, ()).jobs] == [("5", 4), ("7_1", 2), ("9", 2)]


def rows(*lines):
    text = "".join(f"{id}|{TEN + s}|{e and TEN + e}|{n}|{p}\n" for id, s, e, n, p in lines)
    past = read(f"JobID|Start|End|NNodes|Partition\n{text}")
    return [(j.id, j.start - TEN, j.end - TEN, j.nodes, j.names[0]) for j in past.jobs]


def test_heterogeneous_job_is_one_job_with_its_leaders_names_and_its_total_size():
    parts = [("5+1", 0, 90, 3, "b"), ("5+0", 1, 50, 2, "a"), ("5+10", 0, 60, 1, "c")]
    requeued = [("5+0", 200, 250, 2, "a"), ("5+1", 200, 260, 3, "b")]
    assert rows(*parts, *requeued) == [("5", 0, 90, 6, "a"), ("5", 200, 260, 5, "a")]


def test_running_job_lasts_to_the_end_of_the_file():
    running = [("1", 0, None, 2, "a"), ("2", 5, 70, 2, "a"), ("3", 70, None, 2, "a")]
    assert [job[2] for job in rows(*running)] == [71, 70, 71]


def test_running_job_ends_when_a_later_file_has_it_start_again():
    joined = [("8", 0, None, 4, "a"), ("8", 40, 70, 4, "a"), ("9", 800, 900, 4, "a")]
    assert [job[1:3] for job in rows(*joined)] == [(0, 40), (40, 70), (800, 900)]


def test_running_job_that_sacct_has_just_listed_lasts_until_now(tmp_path, monkeypatch):
    script = f"""#!/bin/sh
        for word; do case $word in --delimiter=*) mark=${{word#*=}};; esac; done
        printf "%s$mark" 7 {TEN} Unknown 2 RUNNING; echo
    """
    write_script(tmp_path / "sacct", script)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(time, "time", lambda: TEN + 9000)
    (job,) = query(TEN + 60, TEN + 9000, (), print).jobs
    assert (job.start, job.end) == (TEN, TEN + 9000)


def test_tasks_of_an_array_that_share_one_id_are_all_counted():
    tasks = "".join(f"4|{TEN}|{TEN + end}|2\n" for end in (10, 10, 11, 12))
    past = read(f"JobID|Start|End|NNodes\n{tasks}", ())
    assert len(past.jobs) == 4
    assert "1 job id had rows that overlap" in past.doubts[0]


def test_only_the_columns_that_the_settings_need_are_needed():
    past = read(f"NNodes|End|Start\n2|{TEN + 9}|{TEN}\n2|{TEN + 9}|{TEN}\n", names=())
    assert len(past.jobs) == 2
    assert "no column JobID" in past.doubts[0]


def test_job_that_runs_while_the_clocks_go_back_keeps_its_length(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    (job,) = read("Start|End|NNodes\n2026-10-25T02:50:00|2026-10-25T02:10:00|2\n", ()).jobs
    assert job.end - job.start == 20 * 60


def test_local_times_that_may_mean_two_are_named_and_overlap_least(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    times = ("01:00:00", "02:50:00"), ("02:10:00", "04:00:00"), ("04:00:00", "05:00:00")
    text = "".join(f"{n}|2026-10-25T{a}|2026-10-25T{b}|2\n" for n, (a, b) in enumerate(times))
    past = read(f"JobID|Start|End|NNodes\n{text}", ())
    assert past.jobs[0].end < past.jobs[1].start
    (doubt,) = past.doubts
    assert "of 2 jobs (first on line 2)" in doubt
    assert "SLURM_TIME_FORMAT=%s" in doubt


@pytest.mark.parametrize("step", [(0, 90, 2), (0, 50, 4), (10, 50, 2), (10, 120, 4)])
@pytest.mark.parametrize("batch", ["", f"5001.batch|{TEN}|{TEN + 90}|1\n"])
def test_step_that_a_spreadsheet_has_given_its_jobs_id_is_left_out(step, batch):
    start, end, nodes = step
    job = f"5001|{TEN}|{TEN + 90}|4\n"
    past = read(f"JobID|Start|End|NNodes\n{job}{batch}5001|{TEN + start}|{TEN + end}|{nodes}", ())
    assert past.jobs == [PastJob(TEN, "5001", TEN + 90, 4, ("",) * 5)]
    assert "a spreadsheet turns 5001.0 into 5001" in past.doubts[0]


@pytest.mark.parametrize(("state", "jobs"), [("RESIZING", 1), ("REQUEUED", 2), ("NODE_FAIL", 2)])
def test_state_tells_a_resize_from_a_restart_in_the_same_second(state, jobs):
    text = f"7|{TEN}|{TEN + 10}|4|{state}\n7|{TEN + 10}|{TEN + 30}|2|COMPLETED\n"
    past = read(f"JobID|Start|End|NNodes|State\n{text}", ())
    assert (len(past.jobs), sum(job.node_seconds for job in past.jobs)) == (jobs, 80)


@pytest.mark.parametrize("second_start", [0, 10])
@pytest.mark.parametrize("state", ["State", "Other"])
def test_job_that_shrank_is_one_job_with_or_without_its_state(second_start, state):
    text = f"7|{TEN}|{TEN + 10}|4|RESIZING\n7|{TEN + second_start}|{TEN + 30}|2|COMPLETED\n"
    past = read(f"JobID|Start|End|NNodes|{state}\n{text}", ())
    assert past.jobs == [PastJob(TEN, "7", TEN + 30, 4, ("",) * 5, ((TEN + 10, -2),))]


@pytest.mark.parametrize(
    ("start", "end", "expected"), [(0, 30, 80), (5, 20, 40), (0, 5, 20), (20, 30, 20)]
)
def test_part_of_a_resized_job_has_the_node_seconds_of_that_part(start, end, expected):
    job = PastJob(0, "7", 30, 4, (), resizes=((10, -2),))
    assert job._replace(start=start, end=end).node_seconds == expected


def test_component_that_ends_early_stops_counting():
    text = f"JobID|Start|End|NNodes\n5+0|{TEN}|{TEN + 10}|3\n5+1|{TEN}|{TEN + 30}|2\n"
    assert [job.node_seconds for job in read(text, ()).jobs] == [90]


def test_file_with_many_jobs_of_only_one_user_is_doubted():
    text = "".join(f"{job}|{TEN}|{TEN + 9}|2|ann\n" for job in range(100))
    text = f"JobID|Start|End|NNodes|User\n{text}"
    assert "PrivateData=jobs" in read(text, ()).doubts[0]
    assert read(text.replace("ann", "bob", 1), ()).doubts == []
