"""What `explain` leads with, and what it admits that it does not know."""

import json
import os
import threading
from types import SimpleNamespace

import pytest

from slingshot.admin.explain.account import account_for
from slingshot.cli import explain as command
from slingshot.config import Address
from slingshot.daemon import explain as daemon_side
from slingshot.errors import CAUSES, Limit
from slingshot.history.marks import Mark, Period, gaps_in
from slingshot.history.rows import Failure, Run
from slingshot.model import Component, Job, Mode
from slingshot.protocol.health import Answer
from slingshot.slurm import accounted
from slingshot.slurm.choices import mode_in_command, modes_in_script
from slingshot.slurm.job_ids import WrittenJob
from slingshot.slurm.job_view import SlurmView, look_up
from slingshot.slurm.plugstack import PluginSettings
from tests.support.cluster import write_script

UID, START, NOW = 1000, 5000, 6000
WHOLE = [(0, NOW, "recording")]


def view(state="RUNNING", licences=0, restarts=0, **more):
    job = Job([Component(7, 7, UID, state, 4, restarts, licences=licences)])
    facts = {"owner": UID, "nodes": 4, "submitted": START, "started": START}
    return SlurmView(7, "prod", job, **facts | more)


def answer(*steps, run=None, port=1, **more):
    """Each step is an outcome and a mode. `run` has the fields that they do not give."""
    events = [
        {"uid": UID, "step": str(n), "time": START + 9 + n, "nodes": 4, "detail": "prod-7"}
        | {"outcome": outcome, "mode": mode}
        for n, (outcome, mode) in enumerate(steps)
    ]
    granted = sum(outcome == "granted" for outcome, _ in steps)
    row = Run(7, 0, UID, "prod", START + 9, START + 99, True, quota=4, granted=granted)
    document = {"hwcoll_num_nodes": 2, "now": NOW, "history_since": 0, "events": events}
    document |= {"runs": [] if run is None else [row._replace(**run)._asdict()]}
    document |= {"marks": WHOLE, "is_recording": True} | more
    return Answer(Address("host", port), {k: v for k, v in document.items() if v is not None})


def explained(seen, *answers, default=Mode.AUTO):
    return account_for(seen, list(answers or [answer()]), PluginSettings(default=default), None)


def codes(account):
    return [note.code for note in account.notes]


@pytest.mark.parametrize("code", CAUSES)
@pytest.mark.parametrize(("mode", "fate"), [("auto", "ran without"), ("require", "failed under")])
def test_each_refusal_is_named_with_what_became_of_the_step(code, mode, fate):
    cause = explained(view(), answer((code, mode))).cause
    assert (cause.code, cause.failed) == (code, mode == "require")
    assert cause.text.startswith(f"A step {fate}")
    assert cause.text.endswith(f"because {CAUSES[code]}.")


def test_each_limit_has_its_own_words_and_a_licence_helps_only_against_one():
    runs = ({"last_refusal": "pool_full", "last_limit": limit} for limit in Limit)
    causes = [explained(view(), answer(("pool_full", "auto"), run=run)).cause for run in runs]
    assert len({cause.text for cause in causes}) == len(Limit)
    assert ["licence" in cause.advice for cause in causes] == [False, False, True]


def test_a_refusal_counts_though_its_step_is_no_longer_kept_but_not_if_it_was_made_good():
    refused = {"refusals": '{"paused": 1}', "last_refusal": "paused"}
    earlier = answer(("granted", "auto"), run=refused | {"failure": Failure.CERTAIN})
    cause = explained(view(), earlier).cause
    assert (cause.code, cause.failed) == ("partly_granted", True)
    first = answer(("paused", "require"), run=refused | {"failure": Failure.UNLESS_SERVED})
    second = answer(("granted", "require"), run={}, port=2)
    assert explained(view(), first, second).cause.code == "granted"


@pytest.mark.parametrize(("code", "failed"), [("fm_error", None), ("no_quota", True)])
def test_a_step_that_was_passed_on_may_have_been_served_by_a_daemon_that_is_down(code, failed):
    down = Answer(Address("host", 2), {}, "no answer")
    account = explained(view(), answer((code, "require")), down)
    assert (account.cause.code, account.cause.failed) == (code, failed)
    assert ("may have served it" in account.cause.text) == (failed is None)
    assert account.summary.endswith("from the daemons that answered.")


def test_a_grant_is_not_the_whole_story_after_a_gap_or_a_forced_release():
    whole = explained(view(), answer(("granted", "auto"), run={})).cause
    assert whole.advice == "Nothing needs to change."
    marks = [(0, START + 20, "recording"), (START + 40, NOW, "recording")]
    gap = explained(view(), answer(("granted", "auto"), run={}, marks=marks)).cause
    assert "may lack other steps" in gap.text
    deletion = {"deleted_at": START + 50, "deleted_by": "release", "deleted_code": "live"}
    forced = explained(view(), answer(("granted", "auto"), run=deletion)).cause
    assert "`release --force`" in forced.text
    assert whole.advice not in (gap.advice, forced.advice)


def test_an_earlier_runs_grant_is_not_the_cause_of_a_requeued_job():
    again = view(restarts=1, submitted=START + 100, started=START + 100)
    account = explained(again, answer(("granted", "auto"), run={}))
    assert (account.cause.code, codes(account)) == ("unknown", ["latest_run"])


@pytest.mark.parametrize(
    ("facts", "default", "code"),
    [
        ({"nodes": 1}, "auto", "too_small"),
        ({"mode": "off"}, "auto", "opted_out"),
        ({"mode": "off", "largest_steps": {"auto": 4}}, "auto", "unknown"),
        ({"largest_steps": {"off": 4, "": 1}}, "auto", "opted_out"),
        ({"largest_steps": {"off": 4, "": 2}}, "auto", "unknown"),
        ({"largest_steps": {"off": 1, "": 1}}, "auto", "steps_too_small"),
        ({"script_modes": ["off"]}, "auto", "opted_out"),
        ({"script_modes": ["off"], "shows_ended_steps": True}, "auto", "no_step"),
        ({"largest_steps": {"": 4}}, "off", "default_off"),
        ({"mode": "auto", "largest_steps": {"": 1}}, "off", "steps_too_small"),
        ({"licences": 1, "shows_ended_steps": True}, "off", "no_step"),
        ({"trial": "on trial", "stock_threshold": 4}, "auto", "stock_plugin"),
        ({"trial": "on trial", "stock_threshold": 5}, "auto", "default_off"),
        ({"never_started": True, "shows_ended_steps": True}, "auto", "never_started"),
        ({}, "auto", "unknown"),
    ],
)
def test_why_no_step_asked(facts, default, code):
    assert explained(view(**facts), default=Mode(default)).cause.code == code


@pytest.mark.parametrize(
    ("facts", "code", "words"),
    [
        ({"reason": "Licenses"}, "pending", "not about collectives: Licenses."),
        ({"reason": "Priority", "licences": 2}, "pending", "Priority. It also needs 2 hwcoll"),
        ({"reservation": "slingshot-outage"}, "pending_licence", "an outage of the fabric"),
        ({"needs_other_licences": True}, "pending_licence", "others that may be the ones"),
    ],
)
def test_why_it_is_pending(facts, code, words):
    usual = {} if "reason" in facts else {"reason": "Licenses", "licences": 1}
    cause = explained(view("PENDING", **usual | facts)).cause
    assert (cause.code, words in cause.text) == (code, True)


@pytest.mark.parametrize(("cap", "words"), [(8, "up to 8"), (4, "no more"), (None, "if the site")])
def test_a_job_that_reached_its_quota_hears_whether_it_can_have_more(cap, words):
    account = explained(view(), answer(("granted", "auto"), run={"peak_in_use": 4}, cap=cap))
    assert words in account.cause.advice
    assert (account.runs[0]["reached_quota"], codes(account)) == (True, ["quota_reached"])
    assert account.runs[0]["use_text"].startswith("at least 4")


@pytest.mark.parametrize("samples", [0, 5])
def test_use_that_was_not_seen_comes_with_its_caveat(samples):
    (run,) = explained(view(), answer(("granted", "auto"), run={"samples": samples})).runs
    assert "libfabric 2.0 and later may free" in run["use_text"]


def test_who_ran_release_is_shown(capsys):
    deleted = {"deleted_at": NOW, "deleted_by": "release", "deleted_code": "running"}
    command._show(explained(view(), answer(run=deleted | {"deleted_user": "alice"})))
    assert "by `release`, run by alice:" in " ".join(capsys.readouterr().out.split())


def test_silence_proves_nothing_while_the_history_has_a_gap():
    cause = explained(view(), answer(marks=[(5500, NOW, "recording")])).cause
    assert (cause.code, "may even have been served" in cause.text) == ("unknown", True)


def test_gaps_are_those_of_all_daemons_and_an_outage_is_told_only_where_it_matters():
    marks = [(0, 5100, "recording"), (5400, NOW, "recording"), (5020, 5050, "outage")]
    account = explained(view(), answer(("fm_error", "auto"), marks=marks))
    assert (account.coverage.gaps, codes(account)) == ([(5100, 5400)], ["history_gaps", "outage"])
    both = explained(view(), answer(("granted", "auto"), marks=marks), answer(port=2))
    assert codes(both) == []
    ended = view("COMPLETED", ended=5010)
    assert codes(explained(ended, answer(("fm_error", "auto"), marks=marks))) == []


@pytest.mark.parametrize(
    ("told", "code"),
    [
        ({}, "not_found"),
        ({"marks": [(0, 10, "recording"), (20, NOW, "recording")]}, "unknown"),
        ({"is_recording": False}, "unknown"),
        ({"marks": None, "is_recording": None}, "unknown"),  # as from release 0.2.0
    ],
)
def test_an_id_is_doubted_only_if_the_history_is_whole(told, code):
    assert explained(SlurmView(7), answer(**told)).cause.code == code


def test_a_reply_has_few_marks_and_no_names_and_hides_no_gap():
    marks = [Mark(0, NOW, Period.RECORDING), Mark(1, 1, "pause", "hush", "alice")]
    marks += [Mark(n, n + 1, Period.OUTAGE, "hush") for n in range(0, 4000, 2)]
    sent = daemon_side.outline([*marks, Mark(5000, 5001, Period.LOST)])
    assert len(sent) == daemon_side.MAX_MARKS + 1
    assert "hush" not in json.dumps(sent)
    assert gaps_in([Mark(*row) for row in sent], 5000, 5001, NOW) == [(5000, 5001)]


def test_only_operators_make_the_daemon_ask_slurm_and_each_only_a_few_times(monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr(daemon_side, "look_up", lambda *_: go_on.wait() and view())
    ask = daemon_side.Explanations(SimpleNamespace(slurm=None), None, (), 0).look_up
    request = {"job": "7"}
    try:
        assert json.loads(ask(1, request, False)["json"])["view"] is None
        waiting = [ask(1, request, True) for _ in range(daemon_side.MAX_LOOKUPS_PER_USER)]
        assert "still waiting" in ask(1, request, True)["json"]
        assert "too slow" in waiting[0].reply()["json"]
        other = ask(2, request, True)
    finally:
        go_on.set()
    other.ready.result()
    assert SlurmView.from_document(json.loads(other.reply()["json"])["view"]) == view()


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ("#!/bin/sh\n\n#SBATCH --hwcoll=auto\n#SBATCH -N2 --hwcoll 'off'\n", ("off", set())),
        ("#SBATCH --comment='not --hwcoll=off' # --hwcoll=off\n##SBATCH --hwcoll=off", ("", set())),
        ("#SBATCH -J it's --hwcoll=off", ("", set())),
        ("date\n#SBATCH --hwcoll=require\nsrun --hwcoll=off a\n", ("", {"off"})),
    ],
)
def test_a_scripts_choices(script, found):
    assert modes_in_script(script) == found


def test_only_the_whole_option_is_a_choice():
    assert mode_in_command("srun -Jx--hwcoll=off --hwcoll=offer --hwcoll-wait=5") == ""


@pytest.fixture
def forgotten(tmp_path, monkeypatch):
    """Looks up a job that only an sacct with the given script could know."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(accounted, "PATIENCE_SECONDS", 600)
    monkeypatch.setattr("slingshot.slurm.job_view.locate", lambda _: None)
    slurm = SimpleNamespace(
        cluster=lambda: SimpleNamespace(name="prod", admin_uids=(), stock_plugin_active=False),
        known_settings={"accountingstoragetype": "accounting_storage/slurmdbd"},
    )

    def run(written, script):
        if script:
            write_script(tmp_path / "sacct", f"#!/bin/sh\nM=${{SLURM_TIME_FORMAT#%s}}\n{script}\n")
        return look_up(slurm, written)

    return run


@pytest.mark.parametrize("script", [None, "exit 1", "echo what", "exec /bin/sleep 600"])
def test_sacct_may_be_missing_broken_or_hung(forgotten, script, monkeypatch):
    if script and "sleep" in script:
        monkeypatch.setattr(accounted, "PATIENCE_SECONDS", 0.2)
    assert forgotten(WrittenJob(7), script) == SlurmView(7, "prod")


def test_a_sluid_of_an_earlier_run_leads_to_its_job(forgotten):
    row = f'echo "$T$M|$T$M|$T$M|9|7_3|{os.geteuid()}|2|n[1-2]|sbatch"'
    script = f'case "$*" in *=s0*--duplicates) T=100;; *) T=200;; esac; {row}'
    seen = forgotten(WrittenJob.parse_sluid("s0123456789abc"), script)
    assert (seen.job, seen.element, seen.started, seen.has_run_again) == (9, "7_3", 200, True)
