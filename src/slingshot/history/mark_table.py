"""Fills the table `marks`. Call what writes in a transaction."""

import sqlite3
import time
from collections.abc import Iterable

from slingshot.history.marks import Mark, Period, recording_shown_by


def marks_from_pool(database: sqlite3.Connection, cluster: str | None) -> list[Mark]:
    """What stands in for the marks of a version before 3."""
    (created,) = database.execute("SELECT created FROM about").fetchone()
    rows = database.execute("SELECT time FROM pool WHERE ?1 IS NULL OR cluster = ?1", [cluster])
    return list(recording_shown_by((slot for (slot,) in rows), created, time.time()))


def insert_mark(database: sqlite3.Connection, mark: Mark, cluster: str) -> None:
    database.execute("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?)", (*mark, cluster))


def record_periods(database: sqlite3.Connection, marks: Iterable[Mark], cluster: str) -> None:
    """A period that begins where its like has ended prolongs that."""
    for mark in marks:
        if not database.execute(
            "UPDATE marks SET ended = ?2, cluster = ?6 WHERE ended = ?1"
            " AND (kind, detail, user) IS (?3, ?4, ?5) AND cluster IN (?6, '')",
            (*mark, cluster),
        ).rowcount:
            insert_mark(database, mark, cluster)


def record_unclean_stop(database: sqlite3.Connection, started: float, cluster: str) -> None:
    """The daemon before this one may have answered steps for long after its last write."""
    for kind, ended in database.execute(
        "SELECT kind, ended FROM marks WHERE kind IN (?1, ?2) AND cluster IN (?3, '')"
        " AND began < ?4 ORDER BY ended DESC, kind = ?1 DESC LIMIT 1",
        (Period.STOPPED, Period.RECORDING, cluster, started),
    ).fetchall():
        if kind == Period.RECORDING and ended < started:
            why = "a daemon was killed, or did not write its history"
            insert_mark(database, Mark(ended, started, Period.LOST, why), cluster)
