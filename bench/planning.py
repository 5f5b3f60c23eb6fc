"""How `plan` and `report` grow with the length of a job history."""

import json
import random
import time
from contextlib import closing

from bench.measure import expect
from bench.scaling import compare_with_a_tenth
from slingshot.errors import Limit
from slingshot.events import Action
from slingshot.history.file import HistoryFile
from slingshot.history.mark_table import insert_mark
from slingshot.history.marks import Mark, Period
from slingshot.history.rows import Failure, Run

_NEW_YEAR = 1_735_689_600
_YEAR = 365 * 86400
_WEEK = 7 * 86400
_SETTINGS = """hwcoll_num_nodes=8
hwcoll_addrs_per_job=15
RuleName=debug Partition=debug Addrs=0
RuleName=capability Partition=gpu MinNodes=1024 Addrs=31
RuleName=staff Account=account7 Addrs=7
"""


def plan(rig):
    """plan's time and memory for a million jobs"""
    conf = rig.folder() / "slingshot.conf"
    conf.write_text(_SETTINGS)

    def with_jobs(count):
        file = conf.with_name(f"{count}.txt")
        with file.open("w") as lines:
            lines.writelines(_history(count))

        def arm():
            timed = rig.admin("plan", "--config", conf, "--sacct", file, "--json")
            expect("jobs replayed", json.loads(timed.stdout)["outcomes"]["all"]["jobs"], count)
            return timed

        return arm

    jobs = rig.size(1_000_000, 2000)
    work = f"the whole plan process, {jobs:,} jobs in a file, with rules"
    yield compare_with_a_tenth(rig, "plan", work, with_jobs, jobs, max_mb=500)


def report(rig):
    """report's time and memory for a million jobs"""

    def with_jobs(count):
        file = rig.folder() / "history.db"
        write_runs(file, count)

        def arm():
            page = file.with_suffix(".html")
            year = "--history", file, "--until=2026-01-01T00:00Z"  # what follows was not recorded
            timed = rig.admin("report", *year, "--by=user", "--json", "--html", page)
            expect("jobs counted", json.loads(timed.stdout)["jobs"]["asked"], count)
            return timed

        return arm

    jobs = rig.size(1_000_000, 2000)
    work = f"the whole report process, {jobs:,} jobs, by user, with the page"
    yield compare_with_a_tenth(rig, "report", work, with_jobs, jobs, max_mb=500)


def write_runs(file, count, first_job=1, since=_NEW_YEAR):
    """Makes a history of a year."""
    with closing(HistoryFile(file)) as history, history.writing() as database:
        columns, places = ", ".join(Run._fields), ", ".join("?" * len(Run._fields))
        insert = f"INSERT INTO runs ({columns}) VALUES ({places})"
        database.executemany(insert, _runs(count, first_job, since))
        for mark in _marks(since):
            insert_mark(database, mark, "prod")


def _marks(since):
    """Each week has a restart and a reload, and each month an outage and a pause."""
    for week, began in enumerate(range(int(since), int(since) + _YEAR, _WEEK)):
        yield Mark(began, min(began + _WEEK - 2, since + _YEAR), Period.RECORDING)
        yield Mark(began + 600, began + 600, Action.RELOAD, "hwcoll_addrs_per_job")
        if week % 4 == 1:
            yield Mark(began + 9000, began + 9900, Period.OUTAGE, "no answer")
            yield Mark(began + 90_000, began + 90_000, Action.PAUSE, "new firmware", "root")
            yield Mark(began + 90_000, began + 97_200, Period.PAUSED, "new firmware")
            yield Mark(began + 97_200, began + 97_200, Action.RESUME, "", "root")


def _runs(count, first_job, since):
    chance = random.Random(0)
    for number, job in enumerate(range(first_job, first_job + count)):
        start, user = since + number * _YEAR / count, chance.randrange(2000)
        end, quota = start + chance.randint(20, 8000), chance.choice((7, 15, 15, 31))
        names = f"user{user}", f"account{user % 200}", "main", "normal"
        run = Run(job, 0, 1000 + user, "prod", start, end, True, *names, 64, "", quota)
        run = run._replace(ran_until=end, longest_wait=0 if number % 50 else number % 300)
        if chance.random() < 0.03:
            yield run._replace(
                refusals='{"pool_full": 1}',
                last_refusal="pool_full",
                last_limit=list(Limit)[number % len(Limit)],
                failure=Failure.NONE if number % 4 else Failure.CERTAIN,
            )
            continue
        samples = int(end - start) // 30
        yield run._replace(
            granted=3,
            reserved_at=start,
            reserved_until=end,
            samples=samples,
            peak_in_use=min(int(chance.expovariate(0.25)), quota) if samples else 0,
            deleted_at=end,
            deleted_by="daemon",
            deleted_code="finished",
            deleted_reason=f"job {job} has ended (COMPLETED)",
        )


def _history(count):
    """A year in the form of `sacct -X -P`. Sizes are spread evenly over the powers of two."""
    chance = random.Random(0)

    def shown(second):
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(_NEW_YEAR + second))

    yield "JobID|Start|End|NNodes|Partition|QOS|Account|User\n"
    for job in range(count):
        start = job * _YEAR // count + chance.randrange(86400)
        end, nodes = start + chance.randint(60, 20_000), int(2 ** chance.uniform(0, 12))
        partition, user = chance.choice(("main", "main", "gpu", "debug")), chance.randrange(2000)
        names = f"{partition}|normal|account{user % 200}|user{user}"
        yield f"{1_000_000 + job}|{shown(start)}|{shown(end)}|{nodes}|{names}\n"
