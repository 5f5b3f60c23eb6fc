"""srun and `run` while SwitchParameters has fm_url. tests/stock adds Slurm's own plugin."""

import pytest

from slingshot.model import VARIABLES
from tests.support.site import reasons_in, tasks_in, write_script

pytestmark = pytest.mark.slurm

NAME = "FI_CXI_COLL_JOB_ID"


def test_only_small_jobs_that_ask_are_served(make_site):
    switch = "SwitchParameters=hwcoll_num_nodes=9,FM_URL=https://fm.invalid,HWCOLL_NUM_NODES=3"
    site = make_site(nodes=3, extra_conf=[switch])
    small, large = site.allocate(), site.allocate("-N3")

    # No daemon runs yet, and none of these needs one.
    for job, options in (small, []), (large, ["-N3"]), (large, ["-N3", "--hwcoll=auto"]):
        result = site.step(job, *options, site.show_env)
        assert (any(tasks_in(result.stdout)), reasons_in(result)) == (False, [])
    failed = site.step(large, "-N3", "--hwcoll=require", site.show_env, check=False)
    assert (failed.returncode, tasks_in(failed.stdout)) == (1, [])
    assert "Slurm's own plugin is in charge of this job, and gave this step none" in failed.stderr

    site.start_daemon()
    result = site.step(large, "--hwcoll=auto", site.show_env)
    assert tasks_in(result.stdout) == [{}, {}]
    assert "only srun's steps of 3 nodes or more" in reasons_in(result)[0]
    inside = {"SLURM_JOB_ID": str(small)}
    result = site.admin("run", "--", site.show_env, env=inside)
    assert (tasks_in(result.stdout), result.stderr) == ([{}], "")
    # As a task of a step that Slurm's own plugin has served.
    theirs = dict.fromkeys(VARIABLES, "theirs")
    for options in [], ["--hwcoll=require"]:
        task = {"SLURM_JOB_ID": str(large), **theirs}
        result = site.admin("run", *options, "--", site.show_env, env=task)
        assert (tasks_in(result.stdout), result.stderr) == ([theirs], "")
    orted = write_script(site.directory / "orted", "#!/bin/sh\n")
    assert site.step(large, "--hwcoll=auto", orted).stderr == ""
    refused = site.step(large, "--hwcoll=require", orted, check=False)
    assert reasons_in(refused)[0].endswith("start the program with srun")
    assert site.writes() == []

    for result in (
        site.step(small, "--hwcoll=auto", site.show_env),
        site.admin("run", "--hwcoll=auto", "--", site.show_env, env=inside),
    ):
        assert {task[NAME] for task in tasks_in(result.stdout)} == {f"prod-{small}"}
