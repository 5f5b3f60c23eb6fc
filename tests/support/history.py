"""Makes the events that a daemon would publish, and histories from them."""

from contextlib import closing
from pathlib import Path

from slingshot.events import (
    Action,
    Deleter,
    Reclaimed,
    Registered,
    RunFacts,
    Sighting,
    StepAnswered,
    StepReleased,
    Swept,
)
from slingshot.history.file import HistoryFile
from slingshot.history.mark_table import insert_mark
from slingshot.history.marks import Mark, gaps_in
from slingshot.history.reader import read_history
from slingshot.history.recorder import record
from slingshot.history.store import Store
from slingshot.model import Component, Job, RecordName, StepRequest

SAMPLES = {n: Path(__file__).parents[1] / f"data/history-v{n}.db" for n in (1, 2, 3)}
START = 1_790_000_100  # the first second of a sample of the pool
DAY = 86400
ALICE, BOB = 1000, 1001
_USERS = {ALICE: "alice", BOB: "bob"}


class Run:
    """One run of a job. Its methods give events."""

    def __init__(self, job, run=0, uid=ALICE, quota=4, rule=None, nodes=2, **names):
        self.name, self.uid, self.quota, self.rule = RecordName("prod", job, run), uid, quota, rule
        names = {"partition": "main", "qos": "normal", "account": "physics", **names}
        names.setdefault("user", _USERS.get(uid, ""))
        self.job = Job([Component(job, job, uid, "RUNNING", nodes, run, **names)])

    def registered(self):
        return Registered(self.name, self.quota, self.job, self.rule)

    def granted(self, step=0, leased=False, waited=0):
        return self._answer(step, "granted", str(self.name), not leased)._replace(waited=waited)

    def refused(self, step=0, code="pool_full", reason="no addresses are free", confirmed=True):
        return self._answer(step, code, reason, confirmed)

    def skipped(self, step=0):
        return self._answer(step, "skipped", "fewer than 2 nodes", False)

    def released(self, step=0):
        return StepReleased(self.name, str(step), self.uid)

    def deleted(self, code="finished", by=Deleter.DAEMON):
        owner = None if code == "absent" else self.uid
        return Reclaimed(self.name, code, f"job {self.name.job} is {code}", owner=owner, by=by)

    def _answer(self, step, outcome, detail, confirmed):
        request = StepRequest(self.name.job, str(step), self.uid, self.job.nodes)
        facts = RunFacts(self.name, self.quota, self.job, self.rule) if confirmed else None
        return StepAnswered(request, outcome, detail, 0.001, facts)


def swept(second, in_use):
    """A timed event. `in_use` gives the addresses in use for each Run that has a record."""
    records = {run.name: Sighting(run.job, run.quota, used) for run, used in in_use.items()}
    sums = sum(run.quota for run in in_use), sum(filter(None, in_use.values()))
    return second, Swept(START + second, "prod", records, 4086, *sums)


def write_history(path, *events):
    """Each event comes with its time, in seconds after START. They make one batch."""
    with closing(HistoryFile(path)) as file, file.writing() as database:
        record(database, [(START + second, event) for second, event in events], "prod")
    return path


def write_marks(path, *marks):
    """Each is a Mark's fields, with times in seconds after START."""
    with closing(HistoryFile(path)) as file, file.writing() as database:
        for began, ended, *rest in marks:
            insert_mark(database, Mark(START + began, START + ended, *rest), "prod")


def runs_in(path):
    with read_history(path) as reader:
        return list(reader.runs())


def actions_of(daemon):
    """The kind, user and detail of each, from its file."""
    if not (path := daemon.state_dir / "history.db").exists():
        return []
    with read_history(path) as reader:
        return [(m.kind, m.user, m.detail) for m in reader.marks() if m.kind in list(Action)]


class Keeper:
    """A Store on a clock that the test moves."""

    def __init__(self, folder):
        self.now = START
        self.path = folder and folder / "history.db"
        self.restart()

    def restart(self, after=0):
        self.now += after
        self.store = Store(self.path and self.path.parent, lambda: self.now)

    def write(self, *events, after=0, days=400, **states):
        self.now += after
        self.store.write([(self.now, event) for event in events], "prod", days, states)

    def run_for(self, seconds, **options):
        for _ in range(seconds):
            self.write(after=1, **options)

    def marks(self):
        with read_history(self.path) as reader:
            return reader.marks()

    def gaps(self):
        """In seconds after START."""
        found = gaps_in(self.marks(), START, self.now, self.now)
        return [(began - START, ended - START) for began, ended in found]

    def steps(self, job):
        return [step.step for _, step in self.store.story(job, ALICE, "prod").steps]

    def runs(self):
        return runs_in(self.path)

    def stored_jobs(self):
        return [run.job for run in self.runs()]
