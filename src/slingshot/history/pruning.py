"""Keeps a history within its bounds. Call each function in a transaction."""

import sqlite3

# Anybody can ask about any job id, so rows that Slurm has not confirmed are limited for each user.
MAX_UNCONFIRMED_PER_USER = 5000
# A step's events wait while old rows go, so those go a few at a time.
_RUNS_AT_ONCE = 5000
_FUTURE_SECONDS = 600


def forget_old(database: sqlite3.Connection, now: float, elapsed: float, days: int) -> bool:
    """`elapsed` is how long the daemon has run since the last call. Returns whether more is left.

    A clock that is far ahead would make everything look old. So the file has a time of its own,
    which follows the clock at no more than twice the pace at which the daemon's time passes.
    """
    aged, oldest = database.execute(
        "SELECT aged_until, (SELECT coalesce(min(last_seen), 0) FROM runs) FROM about"
    ).fetchone()
    if now > aged:
        aged = min(now, max(aged + 2 * elapsed, oldest))
        database.execute("UPDATE about SET aged_until = ?", [aged])
        _take_back_the_future(database, now)
    time = min(now, aged) - days * 86400
    database.execute("DELETE FROM pool WHERE time < ?", [time])
    database.execute("DELETE FROM marks WHERE ended < ?", [time])
    database.execute("UPDATE marks SET began = ?1 WHERE began < ?1", [time])
    count = database.execute(
        "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE last_seen < ? LIMIT ?)",
        (time, _RUNS_AT_ONCE),
    ).rowcount
    return count == _RUNS_AT_ONCE


def _take_back_the_future(database: sqlite3.Connection, now: float) -> None:
    """Or else a job that was seen while the clock was ahead would seem to run until then."""
    times = "first_seen", "last_seen", "reserved_at", "reserved_until", "deleted_at", "ran_until"
    capped = ", ".join(f"{column} = min({column}, ?1)" for column in times)
    future = now + _FUTURE_SECONDS
    database.execute(f"UPDATE runs SET {capped} WHERE last_seen > ?2", (now, future))
    database.execute("DELETE FROM pool WHERE time > ?", [future])
    database.execute(
        "UPDATE marks SET began = min(began, ?1), ended = ?1 WHERE ended > ?2", (now, future)
    )


def limit_unconfirmed(database: sqlite3.Connection) -> None:
    """Keeps each user's latest, and of those first the ones that were refused."""
    for (uid,) in database.execute(
        "SELECT uid FROM runs WHERE NOT confirmed GROUP BY uid HAVING count(*) > ?",
        [MAX_UNCONFIRMED_PER_USER],
    ).fetchall():
        database.execute(
            "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE NOT confirmed AND uid = ?"
            " ORDER BY refusals IS NULL, id DESC LIMIT -1 OFFSET ?)",
            (uid, MAX_UNCONFIRMED_PER_USER),
        )


def shrink_to(database: sqlite3.Connection, size: int) -> None:
    """Forgets the oldest runs until the rest fit in `size` bytes."""
    used = (
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    oldest = "DELETE FROM runs WHERE id IN (SELECT id FROM runs ORDER BY last_seen LIMIT 100)"
    while database.execute(used).fetchone()[0] > size and database.execute(oldest).rowcount:
        pass
