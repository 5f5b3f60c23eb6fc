"""The ledger's file: what it keeps, and what becomes of one that is not this cluster's."""

import json
import os
from pathlib import Path

import pytest

from slingshot.concurrency.runtime import next_moment
from slingshot.core.ledger import Ledger
from slingshot.model import Cluster, Component, Job, RecordName
from tests.races.scheduler import ModelRuntime, Scheduler

LEDGER = "ledger-prod.json"
HOME = Cluster(
    "prod", frozenset(), controllers={"a:6817": "10.0.0.1:6817", "b:6817": "10.0.0.2:6817"}
)
OURS, THEIRS = RecordName("prod", 7, 2), RecordName("prod", 900)
JOB = Job([Component(7, 7, 1000, "RUNNING", 2, restarts=2, submitted=1_700_000_000)])
WHOLE, COPIED = ({OURS}, {THEIRS}, True), (set(), {OURS, THEIRS}, False)
EMPTY = set(), set(), False
VERSION_1 = Path(__file__).parents[1] / "data/ledger-v1.json"


def opened(folder, cluster=HOME, *runtime):
    (ledger := Ledger(folder, *runtime)).serve(cluster)
    return ledger


def contents(ledger):
    return set(ledger.entries), set(ledger.strangers), ledger.is_established


@pytest.fixture
def folder(tmp_path):
    ledger = opened(tmp_path)
    ledger.note_strangers([], is_certain=True)
    ledger.add(OURS, JOB, "secret token", 2)
    ledger.highest_id = 12
    ledger.note_strangers([THEIRS], is_certain=True)
    assert ledger.save()
    return tmp_path


def test_version_1_is_written_and_opens_whole(folder):
    assert json.loads((folder / LEDGER).read_text()) == json.loads(VERSION_1.read_text())
    ledger = opened(folder)
    assert (contents(ledger), ledger.highest_id) == (WHOLE, 12)
    assert ledger.has(OURS, "secret token")
    assert ledger.entries[OURS].is_for(OURS, JOB)


def test_it_holds_no_token_and_only_its_owner_reads_it(folder):
    (file,) = folder.iterdir()
    assert "secret" not in file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ({"controllers": {"b:6817": "10.0.0.2:6817", "c:6817": "10.0.0.3:6817"}}, WHOLE),
        ({"controllers": {"10.0.0.1:6817": "10.0.0.1:6817"}}, WHOLE),
        ({"controllers": {"c:6817": "10.9.0.1:6817"}}, COPIED),
        ({"controllers": {"a:7817": "10.0.0.1:7817"}}, COPIED),
        ({"controllers": {"a:6817": "10.9.0.1:6817"}}, (set(), {THEIRS}, False)),
        ({"source": "slurmrestd", "controllers": {"a:6820": "10.0.0.1:6820"}}, EMPTY),
        ({"name": "test"}, EMPTY),
    ],
    ids=["one is new", "respelt", "host", "port", "only the address", "source", "renamed"],
)
def test_it_counts_only_for_the_controllers_that_it_was_kept_for(folder, change, left):
    cluster = HOME._replace(**change)
    assert contents(ledger := opened(folder, cluster)) == left
    assert ledger.save()
    assert contents(opened(folder, cluster)) == left


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-20],
        lambda text: "\0" * len(text),
        lambda text: "[" * 100_000,
        lambda text: "[]",
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace("1000", "null"),
        lambda text: text.replace("1000", "Infinity"),
        lambda text: text.replace('"strangers"', '"others"'),
    ],
)
def test_nothing_of_a_damaged_file_is_believed(folder, damage, caplog):
    (file := folder / LEDGER).write_text(damage(file.read_text()))
    assert contents(opened(folder)) == (set(), set(), False)
    assert f"cannot read {file}" in caplog.text


def test_two_clusters_that_share_a_folder_each_keep_their_own(folder, caplog):
    test, theirs = HOME._replace(name="test", controllers={}), RecordName("test", 8)
    (other := opened(folder, test)).add(theirs, JOB, "their token", 2)
    assert other.save()
    assert contents(opened(folder)) == WHOLE
    assert contents(opened(folder, test)) == ({theirs}, set(), False)

    before_slurm_answers = Ledger(folder)
    assert before_slurm_answers.entry_of(7, 2)
    assert not before_slurm_answers.may_be_stocks(theirs, is_trial=True)
    assert not before_slurm_answers.strangers

    (folder / "ledger-test.json").write_text("{")
    assert (contents(opened(folder)), caplog.text) == (WHOLE, "")


def test_a_backup_beside_it_is_not_taken_for_it(folder):
    (folder / LEDGER).rename(folder / "ledger-old.json")
    assert contents(opened(folder)) == EMPTY


def test_an_answer_older_than_an_entry_does_not_remove_it(folder):
    ledger, before = opened(folder), next_moment()
    ledger.add(OURS, JOB, "new token", 2)
    for token in None, "secret token":
        ledger.note(OURS, token, before)
    ledger.note(OURS, "", next_moment())
    assert ledger.has(OURS, "new token")
    ledger.note(OURS, "a third", next_moment())
    assert not ledger.entries


def test_a_change_is_on_disk_within_half_a_second_or_once_there_is_room(
    tmp_path, monkeypatch, caplog
):
    scheduler = Scheduler()
    ledger = opened(tmp_path, HOME, ModelRuntime(scheduler, 0))
    ledger.saves.start()
    ledger.add(OURS, JOB, "token", 2)
    scheduler.run(0.5)
    assert set(opened(tmp_path).entries) == {OURS}

    def full(_):
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        ledger.note(OURS, None, next_moment())
        scheduler.run(60)
    assert [file.name for file in tmp_path.iterdir()] == [LEDGER]
    assert (set(opened(tmp_path).entries), caplog.text.count("No space left")) == ({OURS}, 1)
    scheduler.run(10)
    assert not opened(tmp_path).entries
    scheduler.kill(list(scheduler.tasks))
