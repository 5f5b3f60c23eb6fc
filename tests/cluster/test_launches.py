"""Every way of starting a step, on real Slurm with the real daemon."""

import pytest

from slingshot import VARIABLES
from tests.support.site import PATIENT, reasons_in, tasks_in, write_script
from tests.support.users import USER
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


@pytest.fixture(autouse=True)
def daemon(site, request):
    """It sweeps only once, as a sweep could overtake a release or a hint."""
    settings = getattr(request, "param", {})
    return site.start_daemon(cleanup_period=3600, constants=PATIENT, **settings)


def with_settings(**settings):
    return pytest.mark.parametrize("daemon", [settings], ids=[*settings], indirect=True)


def identities(output, label=None):
    """Each task's record and step, once it is seen to have all six variables."""
    tasks = tasks_in(output, label)
    assert all(sorted(task) == sorted(VARIABLES) for task in tasks), output
    return [(task["FI_CXI_COLL_JOB_ID"], task["FI_CXI_COLL_JOB_STEP_ID"]) for task in tasks]


def released(site):
    return sorted(
        (name, *body["jobSteps"]) for method, name, body in site.writes() if method == "PATCH"
    )


def registered(site):
    return [name for method, name, _ in site.writes() if method == "POST"]


@pytest.mark.parametrize("user", [None, USER])
@pytest.mark.parametrize("options", [[], ["--export=NONE"], ["-p", "hidden"]])
def test_bare_srun_registers_releases_and_deletes(site, daemon, user, options):
    result = site.run("srun", "-N2", *options, site.join, site.show_env, user=user)
    site.wait_until_tidy()
    (name,) = registered(site)
    assert identities(result.stdout) == [(name, "0")] * 2
    assert not reasons_in(result)
    wait_for(lambda: released(site) == [(name, "0")], "the release")
    assert sorted(method for method, _, _ in site.writes()) == ["DELETE", "PATCH", "POST"]
    daemon.wait_for_log(f"deleted {name}: job {name[5:]} has ended (COMPLETED)")
    assert tasks_in(result.stdout)[0]["FI_CXI_COLL_MCAST_TOKEN"] not in daemon.log()


def test_steps_under_salloc_share_one_record_and_find_their_quota_free(site):
    # Six steps take an address each from a quota of four.
    script = f"for i in 1 2 3 4 5 6; do srun -N2 {site.join} {site.show_env} || exit; done"
    result = site.run("salloc", "-N3", "sh", "-c", script, user=USER)
    site.wait_until_tidy()
    (name,) = registered(site)
    assert identities(result.stdout) == [(name, str(step)) for step in range(6) for _ in "ab"]
    assert len({task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(result.stdout)}) == 1


def test_overlapping_steps_register_once(site):
    site.sim.delay_ms = 100
    step = f"srun -N2 --overlap {site.show_env}"
    job = site.submit(f"for i in 1 2 3 4 5 6; do {step} & done; wait", "-N2")
    expected = [(f"prod-{job}", str(step)) for step in range(6)]
    assert sorted(identities(site.finish(job))) == sorted(expected * 2)
    assert registered(site) == [f"prod-{job}"]
    wait_for(lambda: released(site) == expected, "every release")


def test_nested_srun_gets_its_own_step_or_nothing(site):
    show = site.show_env
    inner = f"srun --overlap -N2 -n2 {show} large; srun --overlap -N1 -n1 {show} small"
    job = site.submit(f"srun -N2 sh -c '[ $SLURM_PROCID != 0 ] || {{ {inner}; }}'", "-N2")
    output = site.finish(job)
    assert identities(output, "large") == [(f"prod-{job}", "1")] * 2
    assert tasks_in(output, "small") == [{}]


def test_job_submitted_from_inside_a_step_inherits_nothing(site):
    script = f"{site.show_env} script; srun -n1 {site.show_env} step"
    submit = site.shell("sbatch", "--parsable", "-N1", "-n1", "-o", "out-%j", "--wrap", script)
    result = site.run("srun", "-N2", "sh", "-c", f"[ $SLURM_PROCID != 0 ] || {submit}")
    assert len(registered(site)) == 1
    assert tasks_in(site.finish(int(result.stdout))) == [{}, {}]


def test_heterogeneous_job_has_one_record_under_its_leader(site):
    script = f"""
        srun {site.show_env} across : {site.show_env} across
        srun --het-group=1 {site.show_env} second
        srun --het-group=0 {site.show_env} first
    """
    job = site.submit(script, "-N1", ":", "-N2", user=USER)
    output = site.finish(job)
    assert identities(output, "across") == [(f"prod-{job}", "0")] * 3
    assert identities(output, "second") == [(f"prod-{job}", "1")] * 2
    assert tasks_in(output, "first") == [{}]
    assert registered(site) == [f"prod-{job}"]
    site.wait_until_tidy()


@pytest.mark.parametrize("allocation", [[], ["salloc", "-N2"]])
def test_heterogeneous_step_counts_the_nodes_of_all_components(site, allocation):
    one = "-N1", "-n1", site.show_env
    result = site.run(*allocation, "srun", *one, ":", *one)
    (name,) = registered(site)
    assert identities(result.stdout) == [(name, "0")] * 2
    site.wait_until_tidy()


def test_requeued_job_gets_a_new_record_and_token(site):
    job = site.submit(f"srun -N2 {site.join} {site.show_env}; exec sleep 600", "-N2", "--requeue")
    wait_for(lambda: len(tasks_in(site.output(job))) == 2, "the first run")
    site.cluster.requeue(job)
    wait_for(lambda: len(tasks_in(site.output(job))) == 4, "the second run", 60)
    output = site.output(job)
    assert identities(output) == [(f"prod-{job}", "0")] * 2 + [(f"prod-{job}-r1", "0")] * 2
    assert len({task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(output)}) == 2
    site.admin("cleanup", check=True)
    assert list(site.sim.jobs()) == [f"prod-{job}-r1"]


@pytest.mark.parametrize(("nodes", "granted"), [(2, False), (3, True), (4, True)])
@pytest.mark.parametrize("mode", ["auto", "require"])
@with_settings(hwcoll_num_nodes=3)
def test_daemons_threshold_holds_even_if_the_plugins_is_lower(site, nodes, granted, mode):
    result = site.run("srun", f"-N{nodes}", f"--hwcoll={mode}", site.show_env)
    assert [len(task) for task in tasks_in(result.stdout)] == [6 * granted] * nodes
    assert not reasons_in(result)
    assert len(registered(site)) == granted


def test_users_values_are_overridden_or_removed(site):
    own = dict.fromkeys(VARIABLES, "mine")
    assert "mine" not in site.run("srun", "-N2", site.show_env, env=own).stdout
    assert tasks_in(site.run("srun", "-N1", site.show_env, env=own).stdout) == [{}]


@pytest.mark.parametrize("allocator", ["sbatch", "salloc"])
def test_allocations_choice_holds_until_srun_overrides_it(site, allocator):
    script = f"srun {site.show_env} inherited; srun --hwcoll=auto {site.show_env} own"
    if allocator == "sbatch":
        output = site.finish(site.submit(script, "-N2", "--hwcoll=off"))
    else:
        output = site.run("salloc", "-N2", "--hwcoll=off", "sh", "-c", script).stdout
    assert tasks_in(output, "inherited") == [{}, {}]
    assert [step for _, step in identities(output, "own")] == ["1", "1"]


@with_settings(task_cacert="/etc/fm/ca.pem")
def test_task_cacert_is_passed_on(site):
    tasks = tasks_in(site.run("srun", "-N2", site.show_env).stdout)
    assert [task["FI_CXI_COLL_FABRIC_MGR_CACERT"] for task in tasks] == ["/etc/fm/ca.pem"] * 2


def test_nothing_is_released_until_the_last_task_ends(site, daemon):
    go = site.directory / "go"
    task = f"[ $SLURM_PROCID = 3 ] && until [ -e {go} ]; do sleep 0.05; done; echo done"
    job = site.submit(f"srun -N4 {site.join} sh -c '{task}'", "-N4")
    wait_for(lambda: site.output(job).count("done") == 3, "three of four nodes to end")
    site.admin("cleanup", check=True)
    assert [method for method, _, _ in site.writes()] == ["POST"]
    go.touch()
    site.wait_until_tidy()
    assert [method for method, _, _ in site.writes()] == ["POST", "PATCH", "DELETE"]


def test_record_outlives_the_epilog_while_cancelled_tasks_still_run(make_site):
    site = make_site(nodes=2, extra_conf=["KillWait=600"])
    site.start_daemon(cleanup_period=3600)
    go, report = site.directory / "go", site.directory / "report"
    report.touch()
    linger = f"until [ -e {go} ]; do sleep 0.05; done; {site.join} echo joined >> {report}; exit"
    text = f"#!/bin/sh\ntrap '{linger}' TERM\necho up >> {report}\nwhile :; do sleep 0.1; done\n"
    task = write_script(site.directory / "task", text)
    job = site.submit(f"trap '' TERM; srun -N2 {task}", "-N2")
    wait_for(lambda: report.read_text() == "up\n" * 2, "the tasks")
    site.sim.clear_requests()
    site.run("scancel", job)

    def listings():
        return sum(request["path"].rstrip("/").endswith("/jobs") for request in site.sim.requests())

    try:
        wait_for(lambda: listings() >= 3, "the epilog's hint to be followed up")
    finally:
        go.touch()
    site.wait_until_tidy()
    assert site.state(job) == "CANCELLED"
    assert report.read_text().split() == ["up", "up", "joined", "joined"]
