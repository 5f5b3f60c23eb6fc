"""Reads one history. `merge` joins what several have read."""

import math
import os
import sqlite3
import stat
from collections.abc import Iterator, Set
from contextlib import closing, contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path

from slingshot.history import FILE_NAME
from slingshot.history.mark_table import marks_from_pool
from slingshot.history.marks import Mark
from slingshot.history.rows import (
    MAX_STEPS,
    OLD_RUN_FIELDS,
    POOL_SAMPLE_SECONDS,
    PoolSample,
    Run,
    Step,
)
from slingshot.history.schema import (
    FAILURE_BY_STEPS,
    HistoryError,
    explained,
    open_for_reading,
    version_of,
)

MAX_RUNS_OF_JOB = 10

# With a cluster given, its rows and those from before the daemon knew the cluster's name.
_OF_CLUSTER = "(:cluster IS NULL OR cluster IN (:cluster, ''))"
_OLD_RUN_COLUMNS = *OLD_RUN_FIELDS, FAILURE_BY_STEPS, "NULL", "NULL", "0", "NULL", "NULL", "0"
_OF_JOB = f"job = :job AND (:uid IS NULL OR uid = :uid) AND {_OF_CLUSTER}"


@contextmanager
def read_history(path: Path, cluster: str | None = None) -> Iterator["Reader"]:
    """Never holds up the daemon. Raises HistoryError, also while rows are read in the block."""
    try:
        # Not `open`: closing any descriptor of a file drops SQLite's locks on it in this process.
        if not stat.S_ISREG(path.stat().st_mode):
            raise HistoryError(f"{path} is not a file", remedy=f"name a {FILE_NAME}")
        if not os.access(path, os.R_OK, effective_ids=True):
            raise PermissionError
    except FileNotFoundError:
        remedy = "run this on the daemon's host, and check state_dir and history_days"
        raise HistoryError(f"there is no history at {path}", remedy=remedy) from None
    except PermissionError:
        remedy = "run this as root or as the daemon's user"
        raise HistoryError(f"may not read {path}", remedy=remedy) from None
    except OSError as error:
        raise HistoryError(f"cannot read {path}: {error.strerror}") from None
    with explained(path, "read"), closing(open_for_reading(path)) as database:
        yield Reader(database, cluster)


def identity_of(path: Path) -> str:
    """Tells a file from its copies, also from those on other hosts."""
    return f"{os.uname().nodename}:{(found := path.stat()).st_dev}:{found.st_ino}"


class Reader:
    def __init__(self, database: sqlite3.Connection, cluster: str | None = None) -> None:
        self._database = database
        self.cluster = cluster  # None reads every cluster's rows
        self._version = version_of(database)
        self._run_columns = Run._fields if self._version >= 3 else _OLD_RUN_COLUMNS

    @property
    def created(self) -> float:
        return float(self._database.execute("SELECT created FROM about").fetchone()[0])

    def count(self) -> int:
        """Runs of all periods and clusters."""
        return int(self._database.execute("SELECT count(*) FROM runs").fetchone()[0])

    def clusters(self) -> set[str]:
        query = "SELECT DISTINCT cluster FROM runs UNION SELECT DISTINCT cluster FROM pool"
        return {name for (name,) in self._database.execute(query) if name}

    def runs(
        self,
        since: float = 0,
        until: float = math.inf,
        after_job: int = 0,
        unneeded: Set[str] = frozenset(),
    ) -> Iterator[Run]:
        """Those that overlap the period, ordered by job id. It holds one at a time in memory.

        The time goes into fetching each value, so `unneeded` fields share one column of None.
        """
        columns = ["NULL" if column in unneeded else column for column in self._run_columns]
        fetched = list(dict.fromkeys(columns))
        rows = self._database.execute(
            f"SELECT {', '.join(fetched)} FROM runs INDEXED BY runs_by_job WHERE job > :after"
            f" AND last_seen >= :since AND first_seen < :until AND {_OF_CLUSTER} ORDER BY job",
            {"after": after_job, "since": since, "until": until, "cluster": self.cluster},
        )
        whole = map(itemgetter(*map(fetched.index, columns)), rows)
        return map(partial(tuple.__new__, Run), whole)  # Run._make, without a call into Python

    def pool(self, since: float = 0, until: float = math.inf) -> Iterator[PoolSample]:
        """Oldest first. While no daemon swept there are none."""
        rows = self._database.execute(
            "SELECT time, max(size), sum(records), sum(reserved), sum(in_use) FROM pool"
            f" WHERE time > :since AND time < :until AND {_OF_CLUSTER} GROUP BY time ORDER BY time",
            {"since": since - POOL_SAMPLE_SECONDS, "until": until, "cluster": self.cluster},
        )
        return map(PoolSample._make, rows)

    def marks(self, since: float = 0, until: float = math.inf) -> list[Mark]:
        """Those that overlap the period, by their beginnings."""
        if self._version < 3:
            marks = marks_from_pool(self._database, self.cluster)
            return [mark for mark in marks if mark.ended >= since and mark.began < until]
        rows = self._database.execute(
            "SELECT began, ended, kind, detail, user FROM marks"
            f" WHERE ended >= :since AND began < :until AND {_OF_CLUSTER} ORDER BY began",
            {"since": since, "until": until, "cluster": self.cluster},
        )
        return list(map(Mark._make, rows))

    def followed_jobs(self, unless_seen_since: float) -> list[int]:
        """Those whose end only Slurm can tell, since no sweep is reading a record of theirs."""
        rows = self._database.execute(
            "SELECT DISTINCT job FROM runs INDEXED BY runs_followed"
            f" WHERE followed AND {_OF_CLUSTER} AND NOT (held AND ran_until >= :seen)",
            {"seen": unless_seen_since, "cluster": self.cluster},
        )
        return [job for (job,) in rows]

    def runs_of(self, job: int, uid: int | None) -> list[Run]:
        """The job's latest runs, oldest first. `uid` None means anybody's."""
        rows = self._database.execute(
            f"SELECT {', '.join(self._run_columns)} FROM runs WHERE {_OF_JOB}"
            f" ORDER BY confirmed DESC, id DESC LIMIT {MAX_RUNS_OF_JOB}",
            {"job": job, "uid": uid, "cluster": self.cluster},
        )
        return sorted(map(Run._make, rows), key=lambda run: run.first_seen)

    def steps_of(self, job: int, uid: int | None) -> list[tuple[int, Step]]:
        """The job's latest steps with who asked, oldest first. `uid` None means anybody's."""
        waited = "waited" if self._version >= 2 else "0.0"
        rows = self._database.execute(
            f"SELECT uid, time, step, steps.nodes, mode, outcome, detail, released, {waited}"
            f" FROM runs JOIN steps ON run_id = id WHERE {_OF_JOB}"
            f" ORDER BY time DESC, number DESC LIMIT {MAX_STEPS}",
            {"job": job, "uid": uid, "cluster": self.cluster},
        )
        return [
            (asker, Step._make([*step, bool(released), seconds]))
            for asker, *step, released, seconds in reversed(rows.fetchall())
        ]
