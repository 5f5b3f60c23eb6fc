"""Open MPI's mpirun, whose srun covers every node but its own."""

import pytest

from slingshot import VARIABLES
from tests.support.site import tasks_in, write_script

pytestmark = pytest.mark.slurm

ADVICE = "start the program with srun, or with `slingshot-admin run -- mpirun ...`"
# Like the real one, it discards srun's messages. The subshell keeps its own stderr as it is.
MPIRUN = """#!/bin/sh
daemon=$1; shift
options="--ntasks-per-node=1 --kill-on-bad-exit --nodes=2 --ntasks=2"
(exec srun $options "$daemon" "$@" 2>/dev/null) && exec "$@"
"""


@pytest.fixture
def mpirun(site):
    """Gives a command that shows the variables of one rank on each of three nodes."""
    script = write_script(site.directory / "mpirun", MPIRUN)

    def command(daemon="orted"):
        program = write_script(site.directory / daemon, '#!/bin/sh\nexec "$@"\n')
        return f"{script} {program} {site.show_env}"

    return command


def test_by_itself_it_gets_none_and_fails_if_they_are_required(site, mpirun):
    site.cluster.plug(min_nodes=3)
    site.start_daemon(hwcoll_num_nodes=3)
    relaxed = site.finish(site.submit(mpirun(), "-N3"))
    assert (tasks_in(relaxed), relaxed.count(ADVICE), site.writes()) == ([{}] * 3, 1, [])
    site.wait_for_state(job := site.submit(mpirun("prted"), "-N3", "--hwcoll=require"), "FAILED")
    (line,) = site.output(job).splitlines()
    assert "required but not available: Open MPI" in line
    assert line.endswith(ADVICE)


@pytest.mark.parametrize("min_nodes", [1, 4])
def test_below_the_threshold_it_runs_silently(site, mpirun, min_nodes):
    site.cluster.plug(min_nodes=min_nodes)
    if min_nodes == 1:
        site.start_daemon(hwcoll_num_nodes=4)
    assert site.finish(site.submit(mpirun(), "-N3", "--hwcoll=require")) == "TASK -\n" * 3


def test_a_min_nodes_above_the_threshold_hides_no_miss(site, mpirun):
    site.cluster.plug(min_nodes=4)
    site.start_daemon(hwcoll_num_nodes=3)
    site.wait_for_state(job := site.submit(mpirun(), "-N3", "--hwcoll=require"), "FAILED")
    assert ADVICE in site.output(job)


def test_under_run_all_ranks_share_one_grant(site, mpirun, public_admin):
    site.start_daemon(task_cacert="yes")
    script = f"{public_admin} run -- {mpirun()}"
    tasks = tasks_in(site.finish(site.submit(script, "-N3", "--hwcoll=require", "--export=NONE")))
    assert tasks == [tasks[0]] * 3
    assert set(tasks[0]) > set(VARIABLES)
    released = {key for _, _, body in site.writes() for key in (body or {}).get("jobSteps", {})}
    assert released <= {tasks[0]["FI_CXI_COLL_JOB_STEP_ID"]}
