"""From events to rows, and from two daemons' rows to one account of each run."""

import random
import shutil

import pytest

from slingshot.errors import Limit
from slingshot.events import Deleter, InUse, JobsSeen
from slingshot.history.merge import merge_pools, merge_runs
from slingshot.history.reader import read_history
from slingshot.history.rows import MAX_STEPS, VANISHED, PoolSample, Use
from slingshot.history.store import Store
from slingshot.model import Job
from tests.support.history import ALICE, BOB, SAMPLES, START, Run, runs_in, swept, write_history

DAY = 86400


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


def a_morning():
    """The events from which tests/data/history-v*.db were made. Version 1 has no waits."""
    used = Run(1, quota=15, rule="capability", nodes=1024, partition="gpu", qos="high")
    idle, brief, refused = Run(2, uid=BOB, account="biology"), Run(3), Run(4, uid=BOB)
    requeued = Run(3, run=1)
    return [
        (0, used.registered()),
        (0, used.granted()),
        (1, idle.registered()),
        (1, idle.granted()),
        (2, brief.registered()),
        (2, brief.granted()),
        (3, brief.released()),
        (4, brief.deleted("requeued")),
        (5, refused.refused()),
        (6, Run(1, uid=BOB).refused(code="not_owner", confirmed=False)),
        swept(30, {used: 3, idle: 0}),
        *((31 + step, used.granted(step, leased=True)) for step in range(1, 25)),
        swept(330, {used: 1, idle: 0}),
        (340, used.deleted()),
        (341, idle.deleted(by=Deleter.CLEANUP)),
        (350, requeued.registered()),
        (350, requeued.granted(waited=42.5)),
    ]


def from_one_batch(path):
    write_history(path, *a_morning())


def from_many_batches(path):
    for event in a_morning():
        write_history(path, event)


def from_the_sample_of_version_1(path):
    shutil.copy(SAMPLES[1], path)


def from_version_1_as_a_daemon_leaves_it(path):
    shutil.copy(SAMPLES[1], path)
    store = Store(path.parent, lambda: START)
    store.write([], "prod", 400)
    store.close("prod")


def from_the_sample_of_version_2(path):
    shutil.copy(SAMPLES[2], path)


def from_the_sample_of_version_3(path):
    shutil.copy(SAMPLES[3], path)


@pytest.mark.parametrize(
    ("make", "waited"),
    [
        (from_one_batch, 42.5),
        (from_many_batches, 42.5),
        (from_the_sample_of_version_1, 0),
        (from_version_1_as_a_daemon_leaves_it, 0),
        (from_the_sample_of_version_2, 42.5),
        (from_the_sample_of_version_3, 42.5),
    ],
)
def test_a_history_has_each_runs_facts_outcomes_and_use(path, make, waited):
    make(path)
    used, stray, idle, brief, requeued, refused = merge_runs(runs_in(path))

    facts = used.user, used.account, used.partition, used.qos, used.nodes, used.rule, used.quota
    assert facts == ("alice", "physics", "gpu", "high", 1024, "capability", 15)
    assert (used.granted, used.peak_in_use, used.samples) == (25, 3, 2)
    assert (used.reserved_at, used.reserved_until) == (START, START + 340)
    assert (used.deleted_by, used.deleted_reason) == ("daemon", "job 1 is finished")
    assert (idle.rule, idle.deleted_by, idle.held) == ("", "cleanup", False)
    assert [run.use for run in (used, idle, brief)] == [Use.USED, Use.UNUSED, Use.TOO_SHORT]
    assert (brief.deleted_code, requeued.run, requeued.held) == ("requeued", 1, True)
    assert (refused.asked, refused.refusal, refused.use) == (True, "pool_full", None)
    assert (refused.user, refused.quota, refused.reserved_at) == ("bob", 4, None)
    assert (used.has_failed, refused.has_failed) == (False, False)
    assert (stray.uid, stray.asked, stray.account) == (BOB, False, None)

    with read_history(path) as reader:
        steps = [step.step for _, step in reader.steps_of(1, ALICE)]
        assert steps == [str(number) for number in range(25 - MAX_STEPS, 25)]
        assert [step.outcome for _, step in reader.steps_of(1, BOB)] == ["not_owner"]
        assert [step.released for _, step in reader.steps_of(3, None)] == [True, False]
        assert [step.waited for _, step in reader.steps_of(3, None)] == [0, waited]
        assert list(reader.pool()) == [
            PoolSample(START, 4086, 2, 19, 3),
            PoolSample(START + 300, 4086, 2, 19, 1),
        ]
        assert [run.job for run in reader.runs(since=START + 341)] == [2, 3]
        assert [run.job for run in reader.runs(until=START + 2)] == [1, 2]
        assert [run.job for run in reader.runs(after_job=3)] == [4]


def test_steps_beyond_the_bound_are_counted_by_outcome(path):
    run = Run(1)
    for batch in range(3):
        refusals = [(batch, run.refused(step)) for step in range(30)]
        write_history(path, *refusals, (batch, run.refused(code="too_slow", confirmed=False)))
    (row,) = runs_in(path)
    assert (row.refusal_counts, row.refusal) == ({"pool_full": 90, "too_slow": 3}, "too_slow")
    with read_history(path) as reader:
        assert reader._database.execute("SELECT count(*) FROM steps").fetchone() == (MAX_STEPS,)


def test_a_refusal_while_slurm_was_down_joins_the_run_that_it_confirms_later(path):
    run = Run(1, run=2)
    write_history(path, (0, run.refused(code="slurm_error", confirmed=False)))
    assert runs_in(path)[0].refusal == "slurm_error"
    write_history(path, (5, run.registered()), (5, run.granted(1)))
    (row,) = runs_in(path)
    assert (row.run, row.refusal, row.refusal_counts) == (2, None, {"slurm_error": 1})


def test_a_record_that_came_too_late_for_the_only_step_is_no_grant(path):
    run = Run(1)
    (row,) = runs_in(write_history(path, (0, run.refused(code="too_slow")), (1, run.registered())))
    assert (row.was_granted, row.refusal, row.reserved_at) == (False, "too_slow", START + 1)


def test_a_job_whose_steps_were_all_skipped_did_not_ask(path):
    (row,) = runs_in(write_history(path, (0, Run(1).skipped())))
    assert (row.skipped, row.asked) == (1, False)


def test_a_change_of_settings_leaves_a_held_records_rule_and_quota(path):
    before, after = Run(1, rule="old"), Run(1, rule="new", quota=9)
    write_history(path, (0, before.registered()), (1, after.refused(code="too_slow")))
    assert [(row.rule, row.quota) for row in runs_in(path)] == [("old", 4)]


def test_a_sweep_notices_a_missing_record_but_not_one_made_since_its_listing(path):
    gone, new = Run(1), Run(2)
    write_history(path, (0, gone.registered()), swept(10, {gone: 0}))
    write_history(path, (41, new.registered()), swept(40, {}))
    first, second = runs_in(path)
    assert (first.held, first.deleted_code, first.reserved_until) == (False, VANISHED, START + 10)
    assert (second.held, second.deleted_at) == (True, None)


def test_a_record_that_could_not_be_read_is_no_sample(path):
    run = Run(1)
    (row,) = runs_in(write_history(path, *(swept(second, {run: None}) for second in range(5))))
    assert (row.held, row.use) == (True, Use.TOO_SHORT)


def test_a_record_that_outlasts_its_run_is_no_sample(path):
    run = Run(1)
    write_history(path, (0, run.registered()))
    run.job = Run(1, run=1).job
    (row,) = runs_in(write_history(path, *(swept(second, {run: 0}) for second in range(1, 5))))
    assert (row.reserved_until, row.use) == (START + 4, Use.TOO_SHORT)


def test_cron_may_write_a_deletion_before_the_daemon_has_written_what_came_first(path):
    run = Run(1)
    write_history(path, (9, run.deleted("absent", Deleter.CLEANUP)))
    write_history(path, (7, run.registered()), swept(8, {run: 0}))
    (row,) = runs_in(path)
    assert (row.uid, row.held, row.deleted_by) == (ALICE, False, "cleanup")
    assert (row.reserved_at, row.reserved_until) == (START + 7, START + 9)


def test_a_job_that_registers_again_after_a_forced_release_is_still_one_run(path):
    run = Run(1)
    events = run.registered(), run.deleted("live", Deleter.RELEASE), run.registered()
    (row,) = runs_in(write_history(path, *zip((0, 100, 900), events, strict=True)))
    assert (row.held, row.deleted_by, row.reserved_at) == (True, "release", START)


def test_an_id_that_slurm_gives_out_again_is_another_job(path):
    run, never_granted = Run(1), Run(2)
    write_history(path, (0, run.registered()), (5, run.deleted()), (0, never_granted.refused()))
    write_history(path, (600, run.registered()), (30 * DAY, never_granted.refused()))
    assert [row.job for row in merge_runs(runs_in(path))] == [1, 1, 2, 2]


def submitted_at(second, **options):
    run = Run(1, **options)
    run.job = Job([run.job.leader._replace(submitted=START + second)])
    return run


FIRST, SOON, LATER = submitted_at(0), submitted_at(20), submitted_at(500)
REUSES = {
    "its record was replaced": [(30, FIRST.deleted("reassigned")), (30, SOON.granted())],
    "it has just ended": [(10, FIRST.deleted()), (30, SOON.granted())],
    "it was stuck": [(10, FIRST.deleted("stuck")), (600, LATER.granted())],
    "its record vanished": [swept(10, {}), (600, LATER.granted())],
    "its record was adopted": [(600, LATER.granted())],
    "a sweep came first": [
        swept(550, {LATER: 0}),
        (600, FIRST.deleted("reassigned")),
        (600, LATER.registered()),
        (601, LATER.granted()),
    ],
}


@pytest.mark.parametrize("case", REUSES)
def test_a_job_submitted_after_another_with_its_id_began_has_its_own_row(path, case):
    for event in (1, FIRST.granted()), *REUSES[case]:
        write_history(path, event)
    assert [(run.granted, run.held) for run in merge_runs(runs_in(path))] == [(1, 0), (1, 1)]


def test_a_refused_job_does_not_run_on_as_the_next_with_its_id(path):
    write_history(path, (1, FIRST.refused()), (550, JobsSeen({1: LATER.job})))
    write_history(path, (600, LATER.granted()))
    first, second = merge_runs(runs_in(path))
    assert (first.refusal, first.ran_until, first.deleted_at) == ("pool_full", START + 1, None)
    assert (second.granted, second.refusals) == (1, None)


def test_a_daemon_that_only_sweeps_does_not_join_two_jobs_with_one_id(tmp_path):
    sweeps = swept(100, {FIRST: 0}), swept(700, {LATER: 0})
    served = (1, FIRST.granted()), (600, FIRST.deleted("reassigned")), (600, LATER.granted())
    paths = write_history(tmp_path / "a.db", *served), write_history(tmp_path / "b.db", *sweeps)
    runs = merge_runs(*map(runs_in, paths))
    assert [(run.granted, run.samples, run.held) for run in runs] == [(1, 1, 0), (1, 1, 1)]


@pytest.mark.parametrize("ahead", [30, DAY])
def test_a_controller_whose_clock_is_ahead_does_not_split_a_run(path, ahead):
    run = submitted_at(ahead)
    write_history(path, (0, run.granted()), swept(100, {run: 0}), (200, run.granted(1)))
    assert [row.granted for row in runs_in(path)] == [2]


def test_a_requeue_after_a_step_that_slurm_did_not_confirm_is_no_reuse(path):
    requeued = submitted_at(1000, run=1)
    refusal = FIRST.refused()._replace(facts=None)
    for event in (5, refusal), (1200, requeued.registered()), (1201, requeued.granted()):
        write_history(path, event)
    assert [(run.run, run.granted, run.deleted_code) for run in runs_in(path)] == [(1, 1, None)]


def test_a_late_sweep_does_not_split_a_job_that_is_shorter_than_the_clocks_differ(path):
    run = submitted_at(5)
    for event in (1, run.granted()), (3, run.deleted()), swept(2, {run: 0}):
        write_history(path, event)
    assert [row.deleted_code for row in runs_in(path)] == ["finished"]


def test_a_sighting_without_the_users_name_keeps_the_one_that_is_known(path):
    write_history(path, (0, Run(1).granted()), (1, Run(1, user="").granted(1)))
    assert [run.user for run in runs_in(path)] == ["alice"]


def test_a_name_is_stored_as_printable_text(path):
    run = Run(1, account="x'); DROP TABLE runs;--\x1b[2J\n" + "y" * 500)
    (row,) = runs_in(write_history(path, (0, run.registered())))
    assert row.account.startswith("x'); DROP TABLE runs;-- [2J y")
    assert len(row.account) == 100


@pytest.mark.parametrize("seed", range(20))
def test_two_daemons_histories_add_up_to_what_one_would_have_kept(tmp_path, seed):
    chance, shares = random.Random(seed), ([], [])
    for second, event in a_morning():
        is_sweep = hasattr(event, "began")
        for share in shares if is_sweep else [chance.choice(shares)]:
            share.append((second, event))
    paths = [write_history(tmp_path / f"{n}.db", *share) for n, share in enumerate(shares)]
    whole = write_history(tmp_path / "whole.db", *a_morning())

    assert list(merge_runs(*map(runs_in, paths))) == list(merge_runs(runs_in(whole)))
    with read_history(paths[0]) as one, read_history(paths[1]) as two, read_history(whole) as all_:
        assert list(merge_pools(one.pool(), two.pool())) == list(all_.pool())


def test_a_job_refused_by_one_daemon_and_granted_by_the_other_was_granted(tmp_path):
    run = Run(1, run=1)
    one = write_history(tmp_path / "1.db", (0, run.refused(code="slurm_error", confirmed=False)))
    two = write_history(tmp_path / "2.db", (1, run.registered()), (1, run.granted()))
    write_history(one, swept(30, {run: 0}), swept(60, {}))
    write_history(two, (45, run.deleted()))
    (row,) = merge_runs(runs_in(one), runs_in(two))
    assert (row.run, row.was_granted, row.refusal) == (1, True, None)
    assert (row.deleted_code, row.reserved_until, row.held) == ("finished", START + 45, False)


def required(event, **fields):
    return event._replace(request=event.request._replace(require=True), **fields)


def test_a_job_has_failed_if_a_require_step_got_nothing_from_any_daemon(tmp_path):
    auto, failed, later, passed_on, nowhere, stray = map(Run, range(1, 7))
    events = [
        auto.refused(),
        required(failed.refused()),
        *(later.granted(), required(later.refused(1))),
        *(required(run.refused(), is_final=False) for run in (passed_on, nowhere)),
        *(stray.granted(), required(stray.refused(1, code="not_running"))),
    ]
    one = write_history(tmp_path / "1.db", *enumerate(events))
    two = write_history(tmp_path / "2.db", (5, passed_on.granted()))
    runs = merge_runs(runs_in(one), runs_in(two))
    assert [run.job for run in runs if run.has_failed] == [2, 3, 5]


def test_the_limit_is_that_of_the_last_refusal_that_named_one(path):
    run = Run(1)
    for event, limit in [
        (run.refused()._replace(limit=Limit.SHARE), "share"),
        (run.refused(1), "share"),
        (run.refused(2, code="fm_error"), None),
    ]:
        write_history(path, (0, event))
        assert runs_in(path)[0].last_limit == limit


def test_use_between_two_sweeps_counts(path):
    run = Run(1)
    write_history(path, (0, run.granted()), swept(1, {run: 0}), (2, InUse(run.name, 4)))
    write_history(path, swept(31, {run: 0}))
    (row,) = runs_in(path)
    assert (row.use, row.peak_in_use, row.reached_quota) == (Use.USED, 4, True)


def seen(run, **fields):
    return JobsSeen({run.name.job: Job([run.job.leader._replace(**fields)])})


def followed(path, unless_seen_since=START):
    with read_history(path) as reader:
        return reader.followed_jobs(unless_seen_since)


def test_a_refused_job_is_followed_to_its_end_and_gets_its_size_from_slurm(path):
    run = Run(1, nodes=64)
    write_history(path, (0, run.refused(code="paused", confirmed=False)))
    write_history(path, (30, seen(run)))
    assert (followed(path), runs_in(path)[0].ran_until) == ([1], START + 30)
    write_history(path, (60, seen(run, state="COMPLETED", end_time=START + 41)))
    (row,) = runs_in(path)
    assert (followed(path), row.ran_until, row.nodes, row.user) == ([], START + 41, 64, "alice")


@pytest.mark.parametrize("fields", [{"owner": BOB}, {"restarts": 1}, {"state": "PENDING"}, None])
def test_a_refusal_takes_nothing_from_another_users_job_or_another_run(path, fields):
    run = Run(1)
    news = seen(run, **fields) if fields else JobsSeen({1: Job()})
    write_history(path, (0, run.refused(code="paused", confirmed=False)))
    write_history(path, (30, news))
    (row,) = runs_in(path)
    assert (followed(path), row.ran_until, row.nodes, row.confirmed) == ([], START, None, False)


def test_slurm_is_asked_about_a_granted_job_only_while_sweeps_fail(path):
    run, elsewhere = Run(1), Run(2)
    write_history(path, (0, run.granted()), swept(30, {run: 0, elsewhere: 0}))
    assert (followed(path, START + 30), followed(path, START + 31)) == ([], [1])
    write_history(path, (200, seen(run, state="FAILED", end_time=START + 190)))
    write_history(path, (5000, run.deleted()))
    row = runs_in(path)[0]
    assert (row.ran_until, row.reserved_until) == (START + 190, START + 5000)


def test_a_refusal_after_a_requeue_is_not_added_to_the_earlier_run(path):
    refused = Run(1).refused(code="slurm_error", confirmed=False)
    refused = refused._replace(request=refused.request._replace(restart_hint=1))
    write_history(path, (0, Run(1).granted()), (900, refused))
    assert [(row.run, row.refusal) for row in runs_in(path)] == [(0, None), (1, "slurm_error")]


def test_a_run_that_slurm_forgot_long_after_it_was_seen_has_no_known_end(path):
    write_history(path, (0, Run(1).refused()))
    write_history(path, (4000, JobsSeen({1: Job()})))
    assert (followed(path), runs_in(path)[0].ran_until) == ([], None)
