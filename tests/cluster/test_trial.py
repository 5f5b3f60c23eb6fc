"""srun and `run` while SwitchParameters has fm_url. tests/stock adds Slurm's own plugin."""

from tests.support.site import reasons_in, tasks_in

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
    assert tasks_in(result.stdout) == [{}]
    assert "give --hwcoll=auto or --hwcoll=require" in result.stderr
    assert site.writes() == []

    for result in (
        site.step(small, "--hwcoll=auto", site.show_env),
        site.admin("run", "--hwcoll=auto", "--", site.show_env, env=inside),
    ):
        assert {task[NAME] for task in tasks_in(result.stdout)} == {f"prod-{small}"}
