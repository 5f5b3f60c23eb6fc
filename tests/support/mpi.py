"""Runs an MPI program in a job, and checks what its ranks got."""

import contextlib
from pathlib import Path

from slingshot.model import VARIABLES
from tests.support.site import tasks_in
from tests.support.users import USER
from tests.support.waiting import wait_for

NAME, STEP, TOKEN = VARIABLES[:3]
RANKS_SOURCE = Path(__file__).parents[1] / "data/run/ranks.c"


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            yield path.read_bytes().decode(errors="replace")


def run_ranks(site, script, *options, through, env=None):
    """Checks three ranks on three nodes, and returns the variables that they all report.

    The batch script's ranks must wait for the file `go`. `through` is a part of a command
    line that shows that they were started in the way meant.
    """
    go = site.cluster.workdir / "go"
    go.unlink(missing_ok=True)
    job = site.submit(script, "-N3", *options, user=USER, env=env)

    def reported():
        return len(tasks_in(site.output(job))) == 3 or site.state(job) in ("FAILED", "COMPLETED")

    try:
        wait_for(reported, "the ranks to report", 90)
    finally:
        print(site.output(job))
    lines, record = list(command_lines()), site.sim.jobs().get(f"prod-{job}")
    go.touch()
    tasks = tasks_in(site.finish(job))
    assert len({task.pop("node") for task in tasks}) == 3
    assert [task.pop("ranks") for task in tasks] == ["3"] * 3
    assert tasks[0] == tasks[1] == tasks[2]
    assert any(through in line for line in lines)
    if record:
        assert not any(record["sessionToken"] in line for line in lines)
        assert set(tasks[0]) == set(VARIABLES)
        assert (tasks[0][NAME], tasks[0][TOKEN]) == (f"prod-{job}", record["sessionToken"])
        release = "PATCH", f"prod-{job}", {"jobSteps": {tasks[0][STEP]: None}}
        wait_for(lambda: release in site.writes(), "the release of the ranks' step")
    return tasks[0]
