"""`srun --async`, whose step is launched by the step manager after srun has gone."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from slingshot import VARIABLES
from tests.support.site import HOLD, reasons_in, tasks_in, write_script
from tests.support.users import USER
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.since("26.05"), pytest.mark.needs_stepmgr]

_numbers = itertools.count()


class AsyncStep:
    """Each task reports its variables, takes an address if it can, and waits for `finish`."""

    def __init__(self, site, job, *options, hold=False, form="--jobid={}"):
        self.home = home = site.cluster.workdir / f"async-{next(_numbers)}"
        home.mkdir()
        home.chmod(0o777)
        script = f"""#!/bin/sh
            [ -z "$FI_CXI_COLL_JOB_ID" ] || {site.join}
            env > {home}/env.$SLURM_PROCID
            {site.show_env} > {home}/task.$SLURM_PROCID
            while {"true" if hold else "false"} && [ ! -e {home}/go.$SLURM_PROCID ]; do
                sleep 0.1
            done
        """
        named = form.format(job).split()
        srun = ("srun", *named) if form.startswith("-") else ("env", *named, "srun")
        srun += "--async", "-o", "/dev/null", *options
        task = write_script(home / "program", script)
        self.result = site.run(*srun, task, user=USER, check=False)

    def tasks(self, count):
        def reported():
            return tasks_in("".join(path.read_text() for path in self.home.glob("task.*")))

        assert self.result.returncode == 0, self.result.stderr
        wait_for(lambda: len(reported()) == count, f"{count} tasks to report")
        return reported()

    def finish(self, *ranks):
        for rank in ranks:
            (self.home / f"go.{rank}").touch()


@pytest.fixture
def job(site):
    return site.allocate("-N4", "-n4", user=USER)


def steps_asked(site, job):
    return len(json.loads(site.admin("explain", job, "--json").stdout)["steps"])


@pytest.mark.parametrize("options", [[], ["--export=NONE"]])
def test_all_ranks_get_the_variables_from_one_request(site, job, options):
    daemon = site.start_daemon()
    step = AsyncStep(site, job, "--hwcoll=require", *options)
    tasks, token = step.tasks(4), site.sim.jobs()[f"prod-{job}"]["sessionToken"]
    assert tasks == [tasks[0]] * 4
    assert sorted(tasks[0]) == sorted(VARIABLES)
    assert [tasks[0][name] for name in VARIABLES[:3]] == [f"prod-{job}", "0", token]
    assert (step.result.stderr, steps_asked(site, job)) == ("", 1)
    assert (step.home / "env.0").read_text().count(token) == 1
    assert token not in site.cluster.logs() + daemon.log()


def test_a_queued_step_is_served_when_it_starts(site, job):
    site.start_daemon()
    first = AsyncStep(site, job, "-N4", hold=True)
    first.tasks(4)
    queued = AsyncStep(site, job, "-N4")
    assert not list(queued.home.glob("task.*"))
    first.finish(0, 1, 2, 3)
    assert [task["FI_CXI_COLL_JOB_STEP_ID"] for task in queued.tasks(4)] == ["1"] * 4


def test_the_threshold_and_off_hold(site, job):
    site.start_daemon(hwcoll_num_nodes=3)
    for options, ranks in (["-N1"], 1), (["-n1"], 1), (["-wn2"], 1), (["--hwcoll=off"], 4):
        assert AsyncStep(site, job, "--overlap", *options).tasks(ranks) == [{}] * ranks
    assert steps_asked(site, job) == 0
    assert AsyncStep(site, job, "-N2", "--hwcoll=require").tasks(2) == [{}] * 2
    # srun can only tell that this one may reach the threshold. It gets two nodes.
    assert AsyncStep(site, job, "-N1-4", "-xn[1-2]", "--overlap").tasks(2) == [{}] * 2


def test_without_a_grant_auto_says_so_and_require_submits_nothing(site, job):
    site.cluster.plug(timeout_ms=300)  # no daemon runs
    required = AsyncStep(site, job, "-N2", "--hwcoll=require", "--hwcoll-wait=0").result
    assert (required.returncode, required.stdout) == (1, "")
    assert "required but not available" in reasons_in(required)[0]
    auto = AsyncStep(site, job, "-N2")
    assert auto.tasks(2) == [{}] * 2
    assert f"{job}.0" in auto.result.stdout
    (reason,) = reasons_in(auto.result)
    assert "running without hardware collectives" in reason
    assert AsyncStep(site, job, "-N1", "--hwcoll=require").tasks(1) == [{}]


def test_a_required_step_is_submitted_once_the_trouble_has_ended(site, job):
    daemon = site.start_daemon()
    daemon.client.ask("pause", reason="new firmware")
    with ThreadPoolExecutor() as threads:
        step = threads.submit(AsyncStep, site, job, "-N2", "--hwcoll=require")
        wait_for(lambda: daemon.status()["waiting"], "the step to wait")
        daemon.client.ask("resume")
    assert [len(task) for task in step.result().tasks(2)] == [6, 6]
    assert steps_asked(site, job) == 1


def test_a_batch_scripts_choice_and_size_apply(site):
    site.cluster.plug(timeout_ms=300)  # no daemon runs
    script = "srun --async true; echo large $?; srun --async -n1 true; echo small $?"
    output = site.finish(site.submit(script, "-N2", "--hwcoll=require", "--hwcoll-wait=0"))
    assert {"large 1", "small 0"} <= set(output.splitlines())


@pytest.mark.parametrize("form", ["--jobid={}", "--jobi {}", "SLURM_JOB_ID={}"])
def test_an_arrays_element_gets_its_own_record(site, form):
    site.start_daemon()
    array = site.submit(HOLD, "-N2", "--array=0-1", user=USER)  # the last element keeps this id
    site.wait_until_holding(array)
    element = int(site.run("squeue", "-h", "-j", f"{array}_0", "-o", "%A").stdout)
    site.wait_until_holding(element)
    step = AsyncStep(site, f"{array}_0", "-N2", "--hwcoll=require", form=form)
    assert [task["FI_CXI_COLL_JOB_ID"] for task in step.tasks(2)] == [f"prod-{element}"] * 2
    assert list(site.sim.jobs()) == [f"prod-{element}"]


def test_another_clusters_job_is_not_taken_for_ours_of_that_id(site, job):
    site.start_daemon()
    result = AsyncStep(site, job, "-N2", "--clusters=other", "--hwcoll=require").result
    (reason,) = reasons_in(result)
    assert (result.returncode, "other" in reason, site.sim.jobs()) == (1, True, {})


def test_a_step_is_freed_once_its_last_node_has_ended(site, job):
    site.start_daemon(cleanup_period=3600)
    AsyncStep(site, job, "-N1", "--overlap", hold=True).tasks(1)  # so that Slurm gives evidence
    step = AsyncStep(site, job, "-N2", "--overlap", hold=True)
    step.tasks(2)
    site.sim.clear_requests()
    step.finish(0)
    wait_for(lambda: len(site.sim.requests()) >= 2, "two looks at the record")
    assert site.held_steps(job) == {"1"}
    step.finish(1)
    wait_for(lambda: not site.held_steps(job), "the step's release")


def test_a_jobs_only_step_is_freed_during_its_next(site, job):
    site.start_daemon(cleanup_period=3600)
    AsyncStep(site, job, "-N4").tasks(4)
    AsyncStep(site, job, "-N4", hold=True).tasks(4)
    wait_for(lambda: site.held_steps(job) == {"1"}, "the first step's release")
