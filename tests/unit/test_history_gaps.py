"""What the history knows of its own gaps, and what a wrong clock does to it."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from slingshot.events import Acted, Action
from slingshot.history import store
from slingshot.history.clock import SteadyClock
from slingshot.history.marks import HEARTBEAT_SECONDS, Mark, Period, gaps_in
from slingshot.history.reader import read_history
from tests.support.history import ALICE, DAY, SAMPLES, START, Keeper, Run, swept, write_history


@pytest.fixture
def keeper(tmp_path):
    keeper = Keeper(tmp_path)
    yield keeper
    keeper.store.close("prod")


def periods(keeper):
    return [(m.kind, m.began - START, m.ended - START, m.detail) for m in keeper.marks()]


def test_an_idle_daemon_prolongs_one_period(keeper):
    keeper.run_for(100)
    ((kind, began, ended, _),) = periods(keeper)
    assert (kind, began, keeper.gaps()) == ("recording", 0, [])
    assert 100 - HEARTBEAT_SECONDS < ended <= 100


def test_the_time_between_two_daemons_lives_is_a_gap_and_so_is_the_time_since(keeper):
    keeper.run_for(12)
    keeper.store.close("prod")
    keeper.restart(after=3)
    keeper.run_for(5)
    keeper.store.close("prod")
    keeper.now += 60
    assert keeper.gaps() == [(12, 15), (20, 80)]


@pytest.mark.parametrize(("is_orderly", "gaps"), [(True, []), (False, [(START + 11, START + 111)])])
def test_another_daemon_covers_a_stop_only_if_everything_was_written(keeper, is_orderly, gaps):
    keeper.run_for(11)
    if is_orderly:
        keeper.store.close("prod")
    keeper.restart(after=100)
    keeper.run_for(11)
    other = Mark(START, keeper.now, Period.RECORDING)
    assert gaps_in([*keeper.marks(), other], START, keeper.now, keeper.now) == gaps


def test_another_daemon_does_not_cover_what_a_damaged_file_held(keeper):
    keeper.path.write_bytes(b"not a database\n" * 100)
    keeper.run_for(11)
    other = Mark(START - DAY, keeper.now, Period.RECORDING)
    gaps = gaps_in([*keeper.marks(), other], START - DAY, keeper.now, keeper.now)
    assert gaps == [(START - DAY, START + 1)]


def test_a_frozen_daemon_was_not_recording(keeper):
    keeper.run_for(10)
    keeper.write(after=600)
    keeper.run_for(10)
    assert keeper.gaps() == [(10, 610)]


def test_outages_pauses_and_actions_are_kept(keeper):
    keeper.run_for(10)
    keeper.run_for(20, outage="no answer")
    keeper.write(Acted(Action.PAUSE, "alice as root", "new\nfirmware"))
    keeper.run_for(7, paused="new firmware")
    keeper.run_for(4)
    assert periods(keeper)[1:] == [
        ("outage", 10, 30, "no answer"),
        ("pause", 30, 30, "new firmware"),
        ("paused", 30, 38, "new firmware"),
    ]
    assert [mark.user for mark in keeper.marks() if mark.user] == ["alice as root"]
    assert keeper.gaps() == []


def test_history_days_of_0_is_a_gap_even_if_another_daemon_was_recording(keeper):
    keeper.run_for(10)
    keeper.run_for(20, days=0)
    assert gaps_in(keeper.store.story(1, ALICE, "prod").marks, START + 10, keeper.now, 0) == []
    keeper.run_for(10)
    other = Mark(START, keeper.now, Period.RECORDING)
    gaps = gaps_in([*keeper.marks(), other], START, keeper.now, keeper.now)
    assert gaps == [(START + 10, START + 31)]
    assert ("lost", 10, 31, "history_days is 0") in periods(keeper)


def test_a_restored_copy_lacks_the_time_since_it_was_made(keeper):
    keeper.run_for(11)
    copy = keeper.path.with_name("copy")
    with closing(sqlite3.connect(keeper.path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    keeper.run_for(20)
    copy.rename(keeper.path)
    keeper.run_for(20)
    assert keeper.gaps() == [(11, 31)]


def test_events_that_were_written_late_leave_no_gap(tmp_path):
    (tmp_path / "folder").touch()
    keeper = Keeper(tmp_path / "folder")
    keeper.write(Run(1).granted())
    keeper.run_for(20)
    (tmp_path / "folder").unlink()
    keeper.run_for(store.RETRY_SECONDS)
    assert (keeper.stored_jobs(), keeper.gaps(), keeper.store.error) == ([1], [], None)


def test_each_cluster_has_its_own_periods(keeper):
    keeper.store.write([], "", 400)  # Slurm has yet to answer
    keeper.run_for(11)
    neighbour = store.Store(keeper.path.parent, lambda: START + 100)
    neighbour.write([], "test", 400)
    neighbour.close("test")
    for cluster, span in ("prod", (START, START + 10)), ("test", (START + 100, START + 100)):
        with read_history(keeper.path, cluster) as reader:
            assert [mark[:2] for mark in reader.marks() if mark.kind == "recording"] == [span]


@pytest.mark.parametrize("version", [1, 2])
def test_in_an_earlier_format_the_pools_samples_show_when_it_was_recording(keeper, version):
    shutil.copy(SAMPLES[version], keeper.path)
    with closing(sqlite3.connect(keeper.path)) as database, database:
        database.execute("UPDATE about SET created = ?", [START + 1])
        database.execute("INSERT INTO pool VALUES (?, 'prod', 4086, 0, 0, 0)", [START + 900])
        database.execute("UPDATE steps SET mode = 'require' WHERE outcome = 'pool_full'")
    keeper.restart(after=2000)
    for _ in "as it is", "converted":
        assert keeper.gaps()[:2] == [(0, 1), (600, 900)]
        assert keeper.gaps()[2] == (1200, 2000)
        assert [run.job for run in keeper.runs() if run.has_failed] == [4]
        keeper.write()


def test_what_has_been_pruned_is_no_longer_covered(keeper):
    for _ in range(DAY // 20 + 50):
        keeper.write(after=20, days=1)
    ((began, ended),) = keeper.gaps()
    assert began == 0
    assert 1000 - store.PRUNE_SECONDS <= ended <= 1000


def history_of_today(keeper):
    write_history(keeper.path, (0, Run(1).refused()), swept(1, {}))
    with closing(sqlite3.connect(keeper.path)) as database, database:
        database.execute("UPDATE about SET created = ?1, aged_until = ?1", [START])


def test_a_clock_that_is_far_ahead_prunes_nothing_even_across_restarts(keeper):
    history_of_today(keeper)
    keeper.write(after=2)
    keeper.write(after=401 * DAY)
    for _ in range(3):
        keeper.run_for(100)
        keeper.store.close("prod")
        keeper.restart()
    assert keeper.stored_jobs() == [1]
    assert keeper.marks()[0].began == START


def test_times_that_a_wrong_clock_left_in_the_future_are_set_back(keeper):
    history_of_today(keeper)
    run = Run(2)
    keeper.write(run.granted())
    keeper.restart(after=401 * DAY)
    keeper.write(swept(401 * DAY, {run: 0})[1])
    keeper.write(after=50 - 401 * DAY)
    row = keeper.runs()[1]
    assert (row.last_seen, row.reserved_until, row.ran_until) == (START + 50,) * 3
    keeper.write(after=store.PRUNE_SECONDS)
    assert max(mark.ended for mark in keeper.marks()) == keeper.now


def test_a_future_row_of_an_earlier_format_does_not_age_the_file(keeper):
    shutil.copy(SAMPLES[1], keeper.path)
    ahead = time.time() + 401 * DAY
    with closing(sqlite3.connect(keeper.path)) as database, database:
        database.execute("UPDATE runs SET last_seen = ? - 402 * 86400", [ahead])
        database.execute("UPDATE runs SET last_seen = ? WHERE job = 4", [ahead])
    keeper.restart(after=ahead - START)
    keeper.write()
    assert len(keeper.runs()) == 6


def test_after_a_real_absence_pruning_catches_up(keeper):
    history_of_today(keeper)
    keeper.restart(after=30 * DAY)
    for seconds, jobs in (DAY * 0.49, [1]), (DAY * 0.02, []):
        for _ in range(int(seconds / 30)):
            keeper.write(after=30, days=1)
        assert keeper.stored_jobs() == jobs


@pytest.mark.parametrize("jump", [401 * DAY, -401 * DAY])
def test_the_historys_time_follows_only_a_jump_that_lasts(jump):
    now, error = 0, 0
    clock = SteadyClock(lambda: START + now + error, lambda: now)
    ticks = (1, 3, 3), (2, jump, 3), (1, 0, 0), (59, jump, 0), (1, jump, jump)
    for seconds, wrong_by, offset in ticks:
        now, error = now + seconds, wrong_by
        clock.adjust()
        assert clock() == START + now + offset
