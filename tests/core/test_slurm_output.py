"""The parsers of squeue's and scontrol's output, given output that real Slurm rarely prints."""

import errno
import os
import re
import subprocess
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slingshot.errors import SlurmError, SlurmSetupError
from slingshot.model import UNREADABLE
from slingshot.slurm import job_ids, run
from slingshot.slurm.commands import SlurmCommands
from slingshot.slurm.job_details import describe_job
from slingshot.slurm.licences import licences_held
from tests.support.cluster import write_script
from tests.support.examples import REPEATABLE
from tests.support.slurm_output import format_row, format_time

SEEDED = settings(REPEATABLE, max_examples=200)
PIECES = [
    *"\n\r|,:$ \x1c\x85\u2028\ufffd",
    *("9|N/A|0|RUNNING|2|0|N/A|prod|", "<0123456789abcdef>", "<", "hwcoll", "JobId=1 ", "JobId=9 "),
    *("ArrayJobId=3 ArrayTaskId=4 ", " JobState=SUSPENDED", " Restarts=9", " SubmitTime=1"),
    " StartTime=1",
    *(" SuspendTime=5 SecsPreSuspend=5", " StepMgrEnabled=Yes", " NumNodes=2", " LastSchedEval=1"),
    *("\nStepId=1.7 UserId=0 StartTime=1 ", "\nStepId=1.7 "),
]
user_text = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)


class Scripted:
    """Answers each query from its attributes. A job is a dict of fields, or text to print as is."""

    def __init__(self, patch):
        self.release, self.jobs, self.steps, self.licences = "22.05.8", [], "", ""
        self.show = {}  # by entity: a function of the query's environment and job
        self.queries = []
        patch.setattr(run, "_capture", self._answer)

    def _answer(self, argv, extra=None):
        self.queries.append((argv, extra))
        if "hostnames" in argv:
            return 0, "n1\n", ""
        if "config" in argv:
            config = f"SlurmUser = slurm({os.geteuid()})\nSLURM_VERSION = {self.release}"
            return 0, f"ClusterName = prod\n{config}\n", ""
        if argv[0] == "scontrol":
            return (
                0,
                self.licences if "licenses" in argv else self.show[argv[-2]](extra, argv[-1]),
                "",
            )
        if "--steps" in argv:
            return 0, self.steps, ""
        try:
            rows = [j if isinstance(j, str) else format_row(j, extra) for j in self.jobs]
        except KeyError as error:
            return 0, "", f"squeue: error: Invalid job format specification: {error}"
        return 0, "".join(f"{row}\n" for row in rows), ""


@pytest.fixture
def slurm(monkeypatch):
    return Scripted(monkeypatch)


def row(job, **fields):
    usual = {"HetJobID": "N/A", "UserID": 5, "State": "RUNNING", "NumNodes": 2, "RestartCnt": 0}
    return {"JobID": job, "EndTime": "N/A", "Cluster": "prod", "Licenses": ""} | usual | fields


def record(env, job, name="x", batch=None, comment="x", suspended=None, stepmgr=False):
    """The parts of `scontrol show job` that matter, in Slurm's order."""
    return (
        f"JobId={job} JobName={name} UserId=u(5) JobState=RUNNING Reason=None Restarts=0 "
        f"SubmitTime={format_time(10, env)} StartTime={format_time(15, env)} "
        f"SuspendTime={format_time(suspended, env)} "
        f"SecsPreSuspend=0 LastSchedEval={format_time(10, env)} Scheduler=Main Partition=main "
        f"NodeList=n1 {'' if batch is None else f'BatchFeatures={batch} '}BatchHost=n1 "
        f"{'StepMgrEnabled=Yes ' * stepmgr}NumNodes=2 Comment={comment} \n"
    )


def states(ids):
    return {n: [part.state for part in job.parts] for n, job in SlurmCommands().jobs(ids).items()}


@SEEDED
@given(st.lists(st.tuples(user_text, user_text), min_size=1, max_size=5))
def test_no_text_changes_a_listing(texts):
    with pytest.MonkeyPatch.context() as patch:
        slurm = Scripted(patch)
        slurm.release = "25.05.1"
        slurm.jobs = [row(n, Licenses=a, LicensesAlloc=b) for n, (a, b) in enumerate(texts, 1)]
        found = SlurmCommands().jobs(range(1, 10))
    assert [(part[:6], part.licences) for job in found.values() for part in job.parts] == [
        ((n, n, 5, "RUNNING", 2, 0), licences_held(*pair)) for n, pair in enumerate(texts, 1)
    ]


@SEEDED
@given(user_text, user_text, st.none() | user_text, st.sampled_from([None, 20]), st.booleans())
def test_no_text_changes_a_jobs_details(name, comment, batch, suspended, stepmgr):
    def show(env, _):
        sibling = record(env, 2, name, batch, comment, 30, stepmgr)
        return record(env, 1, name, batch, comment, suspended, stepmgr) + sibling

    with pytest.MonkeyPatch.context() as patch:
        Scripted(patch).show["job"] = show
        details = describe_job(1)
    # The text of --batch comes just before the flag. It can raise doubt, but not hide the flag.
    in_doubt = batch is not None and "StepMgrEnabled=Yes" in name + batch + comment
    expected = "1", "RUNNING", "0", suspended, 0, None, 2, 15, False
    assert details._replace(stepmgr=None) == expected
    assert details.stepmgr == stepmgr or (in_doubt and details.stepmgr)


@SEEDED
@given(user_text, st.booleans())
def test_no_text_changes_a_step_managers_steps(name, manager_answers):
    def show(env, _):
        steps = ["batch", 0] if manager_answers else ["batch"]
        start = format_time(10, env)
        return "".join(f"StepId=1.{s} UserId=5 StartTime={start} Name={name}\n" for s in steps)

    with pytest.MonkeyPatch.context() as patch:
        slurm = Scripted(patch)
        slurm.jobs, slurm.show = [row(1)], {"step": show, "job": partial(record, stepmgr=True)}
        source = SlurmCommands()
        ended = source.ended_steps({1: {0, 7}}, source.jobs([1]))
    assert ended == {1: {7} if manager_answers else set()}


def test_marks_are_new_each_time_and_not_in_the_arguments(slurm):
    source = SlurmCommands()
    source.cluster()
    slurm.queries.clear()
    source.jobs([1])
    source.jobs([1])
    marks = [re.findall(r"<\w+>", env["SQUEUE_FORMAT2"])[-1] for _, env in slurm.queries]
    assert len(set(marks)) == len(slurm.queries) == 2
    assert not any(mark in " ".join(argv) for mark in marks for argv, _ in slurm.queries)


HETEROGENEOUS = [row(4, HetJobID=4, State="CANCELLED"), row(6, HetJobID=6)]
READ = {1: [], 2: ["RUNNING"], 3: ["COMPLETED"], 4: ["CANCELLED"], 6: ["RUNNING"], 9: []}


@pytest.mark.parametrize(
    ("odd", "unknown"),
    [
        (row(1, UserID="?"), {1}),
        (row(1, Cluster="other"), {1}),
        (row(5, HetJobID=4, NumNodes=""), {4}),
        (row(1, HetJobID="?"), {1, 4, 9}),
        (row("?"), {1, 4, 9}),
        ("1|N/A|5|RUNNING|2|0|N/A|prod|", {1, 4, 9}),
    ],
)
def test_bad_row_is_unknown_only_for_jobs_that_it_could_keep_alive(slurm, caplog, odd, unknown):
    slurm.jobs = [row(2), row(3, State="COMPLETED"), *HETEROGENEOUS, odd]
    assert states(READ) == {n: read + [UNREADABLE] * (n in unknown) for n, read in READ.items()}
    assert "reading one of Slurm's jobs failed" in caplog.text


@pytest.mark.parametrize("odd", ["JOBID PARTITION", row(7, Cluster="other"), row("?")])
def test_listing_with_nothing_usable_is_an_error(slurm, odd):
    slurm.jobs = [odd]
    with pytest.raises(SlurmError):
        states([1])


@pytest.mark.parametrize(
    ("odd", "ended"), [("2|?", {1: {7}, 2: set()}), ("?", {1: set(), 2: set()})]
)
def test_bad_step_row_is_no_evidence_for_its_job(slurm, odd, ended):
    slurm.jobs, slurm.steps = [row(1), row(2)], f"1|1.0\n{odd}\n"
    slurm.show["job"] = record
    source = SlurmCommands()
    assert source.ended_steps({1: {0, 7}, 2: {0}}, source.jobs([1, 2])) == ended


def test_steps_of_a_component_whose_row_was_unreadable_are_kept(slurm):
    slurm.jobs, slurm.steps = [row(1, HetJobID=1), row("?")], "2|1.0+1\n"
    slurm.show["job"] = lambda env, _: record(env, 1) + record(env, 2)
    source = SlurmCommands()
    assert source.ended_steps({1: {0}}, source.jobs([1])) == {1: set()}


def test_negative_ids_are_read_as_unsigned(slurm):
    job = 3_000_000_000
    slurm.jobs, slurm.steps = [row(job, UserID=job - 2**32)], f"{job - 2**32}|{job}.0\n"
    slurm.show["job"] = record
    source = SlurmCommands()
    assert source.job(job).leader.owner == job
    assert source.ended_steps({job: {0, 7}}, source.jobs([job])) == {job: {7}}
    slurm.jobs = ["?", f"{job}|N/A|{job}|10|N/A"]
    assert job_ids.locate(job_ids.WrittenJob(job)) == (job, None, 10)
    assert not any("--jobs" in " ".join(argv) for argv, _ in slurm.queries), "squeue rejects it"
    with pytest.raises(SlurmError, match="cannot read"):
        job_ids.locate(job_ids.WrittenJob(5))


@pytest.mark.parametrize(
    ("requested", "allocated", "held"),
    [
        ("hwcoll@db:2", "", 2),
        ("cad@hwcoll,hwcoll2,HWCOLL", "", 0),
        ("hwcoll:" + "0" * 5000 + "1", "", 1),
        ("hwcoll:-9223372036854775809", "", 0),
        ("hwcoll:2147483647,hwcoll:2147483647,hwcoll:2", "", 0),
        ("hwcoll|cad", "(null)", 0),
        ("cad|hwcoll@db", "hwcoll@db:1", 1),
        ("(null)", "hwcoll:1", 0),
    ],
)
def test_licence_spellings_that_the_private_cluster_cannot_show(requested, allocated, held):
    assert licences_held(requested, allocated) == held


@pytest.mark.parametrize(
    ("release", "state", "restarts", "allocated", "held"),
    [
        ("25.05.1", "RUNNING", 1, "(null)", 0),
        ("25.05.1", "RUNNING", 1, "hwcoll:2", 2),
        ("25.05.1", "PENDING", 1, "(null)", 2),
        ("25.05.1", "RUNNING", 0, "(null)", 2),  # started before an upgrade
        ("24.11.5", "RUNNING", 1, "(null)", 2),
    ],
)
def test_a_requeued_job_has_what_slurm_gave_it(slurm, release, state, restarts, allocated, held):
    fields = {"State": state, "RestartCnt": restarts, "LicensesAlloc": allocated}
    slurm.release, slurm.jobs = release, [row(1, Licenses="hwcoll:2", **fields)]
    assert SlurmCommands().job(1).licences == held


def test_licences_in_slurmdbd_are_counted(slurm):
    names = "hwcoll", "hwcoll@db", "hwcoll2", "cad@hwcoll"
    slurm.licences = "".join(f"LicenseName={name} Total=3 Used=0\n" for name in names)
    assert SlurmCommands().licences() == 6


def test_squeue_that_is_older_than_slurmctld_still_lists_jobs(slurm):
    slurm.release, slurm.jobs = "25.05.1", [row(1, Licenses="hwcoll")]
    source = SlurmCommands()
    assert source.job(1).licensed
    slurm.queries.clear()
    assert (source.job(1).licensed, len(slurm.queries)) == (True, 1)


def test_sack_socket_is_passed_on_and_output_comes_back_unchanged(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_SACK_SOCKET", "sack")
    script = write_script(tmp_path / "squeue", '#!/bin/sh\nprintf "$SLURM_SACK_SOCKET\\r\\377|"\n')
    assert run.run_slurm(str(script)) == "sack\r\ufffd|"


def test_missing_commands_are_a_setup_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SlurmSetupError, match="put Slurm's commands on PATH"):
        SlurmCommands().cluster()


def test_lack_of_processes_is_not_a_setup_error(monkeypatch):
    def cannot_fork(*_, **__):
        raise OSError(errno.EAGAIN, "try again")

    monkeypatch.setattr(subprocess.Popen, "_execute_child", cannot_fork)
    with pytest.raises(SlurmError, match="try again") as caught:
        SlurmCommands().cluster()
    assert caught.type is SlurmError


def test_another_user_than_slurmuser_is_a_setup_error(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    monkeypatch.setattr(run, "_capture", lambda *_, **__: (0, "SlurmUser = slurm(7)\n", ""))
    with pytest.raises(SlurmSetupError, match="as SlurmUser"):
        SlurmCommands().cluster()
