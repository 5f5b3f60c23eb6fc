"""The daemon's history when its file is old, damaged, too new, locked or on a full disk."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from slingshot.admin.deletions import record_deletions
from slingshot.config import Config
from slingshot.events import Deleter
from slingshot.history import pruning, schema, store
from slingshot.history.reader import read_history
from slingshot.history.schema import HistoryError
from tests.support.history import (
    ALICE,
    BOB,
    DAY,
    SAMPLES,
    START,
    Keeper,
    Run,
    runs_in,
    swept,
    write_history,
)


@pytest.fixture
def keeper(tmp_path):
    keeper = Keeper(tmp_path)
    yield keeper
    keeper.store.close("prod")


def change(path, statement):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statement)


@pytest.mark.parametrize("is_restored", [False, True])
def test_only_its_owner_can_read_any_of_its_files(keeper, is_restored):
    if is_restored:
        write_history(keeper.path).chmod(0o644)
    keeper.write(Run(1).granted())
    modes = {file.name: file.stat().st_mode & 0o777 for file in keeper.path.parent.iterdir()}
    assert modes == dict.fromkeys(["history.db", "history.db-wal", "history.db-shm"], 0o600)


def test_old_runs_go_with_their_steps_but_a_long_running_job_stays(keeper):
    long = Run(2)
    write_history(keeper.path, (0, Run(1).refused()), (0, long.granted()), swept(1, {long: 0}))
    write_history(keeper.path, swept(9 * DAY, {long: 0}))
    keeper.write(after=10 * DAY, days=11)
    assert keeper.stored_jobs() == [1, 2]
    keeper.write(after=store.PRUNE_SECONDS, days=5)
    assert keeper.stored_jobs() == [2]
    with closing(sqlite3.connect(keeper.path)) as database:
        for table in "steps", "pool":
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone() == (1,)


def test_with_0_days_nothing_is_stored_and_explain_still_knows_recent_steps(keeper):
    keeper.write(Run(1).granted(), days=0)
    assert (keeper.steps(1), list(keeper.path.parent.iterdir())) == (["0"], [])


def test_made_up_job_ids_displace_only_their_askers_own(keeper, monkeypatch):
    monkeypatch.setattr(pruning, "MAX_UNCONFIRMED_PER_USER", 3)
    keeper.write(Run(1).refused(code="slurm_error", confirmed=False), Run(2, uid=BOB).granted())
    keeper.write(
        *(Run(n, uid=BOB).refused(code="not_owner", confirmed=False) for n in range(3, 50))
    )
    keeper.write(after=store.PRUNE_SECONDS)
    assert keeper.stored_jobs() == [1, 2, 47, 48, 49]


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BYTES", 200_000)
    keeper = Keeper(None)
    for job in range(1, 600, 50):
        keeper.write(*(Run(job + n).refused(reason="x" * 500) for n in range(50)), after=1)
    assert (keeper.steps(1), keeper.steps(600)) == ([], ["0"])


def garbage(path):
    path.write_bytes(b"not a database\n" * 100)


def cut_short(path):
    write_history(path, *((0, Run(job).granted()) for job in range(1, 300)))
    path.write_bytes(path.read_bytes()[:20_000])


def bad_pages(path):
    write_history(path, (0, Run(7).granted()))
    content = path.read_bytes()
    path.write_bytes(content[:12288].ljust(len(content), b"\xff"))


def another_programs(path):
    change(path, "CREATE TABLE accounts (name)")


@pytest.mark.parametrize("damage", [garbage, cut_short, bad_pages, another_programs])
def test_a_damaged_file_is_set_aside_unchanged_and_no_event_is_lost(keeper, caplog, damage):
    contents = set()
    for round_ in 1, 2:  # the second must not overwrite the first
        keeper.store.close("prod")
        keeper.path.unlink(missing_ok=True)
        damage(keeper.path)
        contents.add(keeper.path.read_bytes())
        keeper.write(Run(7).granted(round_))
        keeper.write()
        assert (keeper.stored_jobs(), keeper.steps(7)) == ([7], [str(round_)])
        assert (keeper.store.error, keeper.store.set_aside) == (None, round_)
    aside = [file for file in keeper.path.parent.glob("*.damaged-*") if file.name[-1].isdigit()]
    assert (len(aside), {file.read_bytes() for file in aside}) == (2, contents)
    assert all(f"It is kept as {file}, " in caplog.text for file in aside)


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return schema.version_of(database), list(database.iterdump())


def test_the_daemon_upgrades_version_1_and_the_manuals_way_back_restores_it(keeper):
    shutil.copy(SAMPLES[1], keeper.path)
    before = dump(keeper.path)
    keeper.write()
    assert dump(keeper.path)[0] == schema.VERSION
    manual = (SAMPLES[1].parents[2] / "docs/api.md").read_text()
    change(keeper.path, manual.partition("-bail history.db <<END")[2].partition("END\n")[0])
    assert dump(keeper.path) == before


# It dies as its Nth statement begins, counted from the first of the upgrade.
KILLED_UPGRADE = """
import os, pathlib, sys
from slingshot.history import store

def upgrade(database, real=store.upgrade, left=iter(range(int(sys.argv[2]), -99, -1))):
    database.execute("PRAGMA cache_size = 0")  # so that unfinished work reaches the disk
    database.set_trace_callback(lambda _: next(left) or os.kill(os.getpid(), 9))
    real(database)
    database.commit()
    os._exit(0)

store.upgrade = upgrade
store.Store(pathlib.Path(sys.argv[1]), lambda: 0).write([], "prod", 400)
"""


def test_a_kill_at_any_point_of_the_upgrade_leaves_version_1_whole(keeper):
    shutil.copy(SAMPLES[1], keeper.path)
    before, kills = dump(keeper.path), 0
    command = sys.executable, "-c", KILLED_UPGRADE, keeper.path.parent
    while status := subprocess.run([*command, str(kills)]).returncode:
        assert (status, dump(keeper.path)) == (-signal.SIGKILL, before)
        kills += 1
    assert kills > sum(map(len, schema._UPGRADES.values()))
    keeper.write(Run(3, run=1).granted(1, waited=7), after=400)
    assert [step.waited for _, step in keeper.store.story(3, ALICE, "prod").steps] == [0, 0, 7]


def test_version_1_is_still_told_while_it_cannot_be_upgraded(keeper, monkeypatch):
    monkeypatch.setattr(schema, "_BUSY_SECONDS", 0)
    shutil.copy(SAMPLES[1], keeper.path)
    with closing(sqlite3.connect(keeper.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        keeper.write(Run(4, uid=ALICE).granted(7, waited=9), after=400)
        assert (keeper.steps(3), keeper.steps(4)) == (["0", "0"], ["7"])
    keeper.write(after=store.RETRY_SECONDS)
    with read_history(keeper.path) as reader:
        assert [step.waited for _, step in reader.steps_of(4, ALICE)] == [9]


def test_cron_adds_a_deletion_to_version_1_and_leaves_the_upgrade_to_the_daemon(keeper):
    shutil.copy(SAMPLES[1], keeper.path)
    deletion = Run(3, run=1).deleted(by=Deleter.CLEANUP)
    config = Config(state_dir=keeper.path.parent)
    assert record_deletions(config, [(START + 400, deletion)]) == []
    assert dump(keeper.path)[0] == 1
    assert [run.deleted_by for run in runs_in(keeper.path) if run.run] == ["cleanup"]


def test_a_file_of_a_later_release_is_left_alone(keeper):
    write_history(keeper.path, (0, Run(1).granted()))
    change(keeper.path, f"PRAGMA user_version = {schema.VERSION + 1}")
    content = keeper.path.read_bytes()
    keeper.write(Run(2).granted())
    keeper.write(after=store.RETRY_SECONDS)
    assert "upgrade slurm-slingshot" in keeper.store.error
    assert keeper.steps(2) == ["0"]
    assert [file.read_bytes() for file in keeper.path.parent.iterdir()] == [content]
    with pytest.raises(HistoryError, match="has format 4"), read_history(keeper.path):
        pass


def test_a_file_that_a_later_release_upgrades_meanwhile_is_no_longer_written(keeper):
    keeper.write(Run(1).granted())
    change(keeper.path, f"PRAGMA user_version = {schema.VERSION + 1}")
    keeper.write(Run(2).granted())
    change(keeper.path, f"PRAGMA user_version = {schema.VERSION}")
    assert keeper.stored_jobs() == [1]


def test_what_could_not_be_written_is_told_meanwhile_and_written_later(keeper, monkeypatch):
    monkeypatch.setattr(schema, "_BUSY_SECONDS", 0)
    keeper.write(Run(1).granted(0))
    with closing(sqlite3.connect(keeper.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        keeper.write(Run(1).granted(1))
        assert "locked" in keeper.store.error
        assert keeper.steps(1) == ["0", "1"]
        assert [run.granted for run in keeper.store.story(1, None, None).runs] == [2]
    keeper.write(after=store.RETRY_SECONDS)
    assert (keeper.store.error, keeper.steps(1)) == (None, ["0", "1"])
    assert [run.granted for run in runs_in(keeper.path)] == [2]


def test_past_the_bound_on_unwritten_events_the_loss_is_counted_and_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_UNWRITTEN", 2)
    (tmp_path / "folder").touch()
    keeper = Keeper(tmp_path / "folder")
    for job in range(1, 6):
        keeper.write(Run(job).granted(), after=10)
    (tmp_path / "folder").unlink()
    keeper.store.close("prod")
    assert (keeper.store.lost, keeper.stored_jobs()) == (3, [4, 5])
    assert keeper.gaps() == [(10, 30)]


def test_a_file_that_is_moved_away_is_followed_by_a_new_one(keeper):
    keeper.write(Run(1).granted())
    keeper.path.rename(keeper.path.with_name("old.db"))
    keeper.write(Run(2).granted())
    assert keeper.stored_jobs() == [2]
    assert [run.job for run in runs_in(keeper.path.with_name("old.db"))] == [1]


def test_a_long_read_holds_up_no_write(keeper):
    keeper.write(Run(1).granted(), Run(2).granted(), Run(3).granted())
    with read_history(keeper.path) as reader:
        runs = reader.runs()
        next(runs)
        keeper.write(Run(4).granted())
    assert (keeper.store.error, keeper.stored_jobs()) == (None, [1, 2, 3, 4])


def test_reading_a_missing_history_names_the_remedy(tmp_path):
    with pytest.raises(HistoryError, match="daemon's host"), read_history(tmp_path / "history.db"):
        pass
