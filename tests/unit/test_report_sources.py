"""Which files, and which of their rows, a report reads."""

import json
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

from slingshot.admin.report.sources import RemoteReader, Sources
from slingshot.admin.report.summary import make_report
from slingshot.protocol import wire
from slingshot.protocol.pages import Page
from tests.support.cli import run_main
from tests.support.history import Run, swept, write_history


def report(capsys, *arguments):
    status, output, message = run_main(capsys, "report", "--json", *arguments)
    assert status == 0, message
    return json.loads(output)


def change(path, statement):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statement)


def test_an_old_and_a_new_copy_of_one_file_are_merged_in_either_order(tmp_path, capsys):
    pruned, both, late = Run(1), Run(2), Run(3)
    new = write_history(
        tmp_path / "new.db", (0, pruned.refused()), (0, both.granted()), swept(30, {both: 0})
    )
    old = shutil.copy(new, tmp_path / "old.db")
    write_history(new, swept(60, {both: 2}), (3600, both.deleted()), (3601, late.refused()))
    whole = report(capsys, "--history", new)
    assert (whole["jobs"]["asked"], whole["jobs"]["used"], whole["address_hours"]) == (3, 1, 4)
    change(new, "DELETE FROM runs WHERE job = 1")
    for first, second in (old, new), (new, old):
        merged = report(capsys, "--history", first, "--history", second)
        for key in "jobs", "refusals", "address_hours":
            assert merged[key] == whole[key]
        assert merged["pool"]["peak_reserved"] == 4


def test_a_daemon_without_marks_is_asked_for_its_samples_once():
    samples, asked = [[600, 50, 1, 9, 9], [900, 50, 1, 4, 2]], []

    def demand(server, op, *, table, until, after, **_):
        asked.append((table, until, after))
        return {"page": wire.pack(Page(0, samples if table == "pool" and not after else []))}

    client = SimpleNamespace(demand=demand, document=lambda *_: {"cluster": "prod"})
    found = make_report(Sources({"old": RemoteReader(client, None)}), 905, 1200, None, id)
    assert asked.count(("pool", 1200, 0)) == 1
    assert (found["pool"]["peak_in_use"], found["coverage"]["share"]) == (2, 1)
    assert "libfabric 2.0 and later may free" in found["use_caveat"]


def test_two_clusters_in_one_file_are_kept_apart(tmp_path, capsys):
    path = write_history(tmp_path / "history.db", (0, Run(1).refused()), (1, Run(2).refused()))
    change(path, "UPDATE runs SET cluster = 'test'")
    write_history(path, (2, Run(1).granted()))
    status, _, message = run_main(capsys, "report", "--history", path)
    assert status == 2
    assert "clusters prod, test; choose one with --cluster" in message
    for cluster, counts in ("prod", [1, 0]), ("Test", [0, 2]):
        jobs = report(capsys, "--history", path, "--cluster", cluster)["jobs"]
        assert [jobs["granted"], jobs["refused"]] == counts
