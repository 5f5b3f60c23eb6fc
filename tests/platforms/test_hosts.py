"""A controller, a login node and compute nodes as separate hosts, and partitions between them."""

from contextlib import ExitStack

import pytest

from slingshot.sim import Simulator
from tests.support.doctor import Report
from tests.support.hosts import ADDRESSES, DAEMON_PORT, HostsCluster
from tests.support.hosts_site import HostsSite
from tests.support.site import tasks_in
from tests.support.users import USER
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

REQUIRE = "--hwcoll=require"
NO_SWEEP = 3600


@pytest.fixture(scope="module")
def cluster(make_public_dir, plugin_dir, public_admin, stepmgr):
    with HostsCluster(make_public_dir(), plugin_dir, public_admin, stepmgr=stepmgr) as cluster:
        yield cluster


@pytest.fixture
def site(cluster, public_dir, session_rig):
    with Simulator(public_dir, pki=session_rig.pki, host=ADDRESSES["fm"]) as sim:
        site = HostsSite(cluster, sim)
        yield site
        site.close()


def tokens_in(output):
    return [task.get("FI_CXI_COLL_MCAST_TOKEN") for task in tasks_in(output)]


def assert_ran_without(output, *reason):
    assert tasks_in(output) == [{}, {}]
    (line,) = [line for line in output.splitlines() if "slingshot:" in line]
    assert "running without hardware collectives" in line
    assert all(words in line for words in reason), line


def test_the_hosts_are_apart_and_only_the_controller_has_settings(site):
    site.start_daemon()
    names = site.run("srun", "-N3", "hostname", user=USER).stdout
    assert sorted(names.split()) == site.cluster.nodes
    settings = [f"/etc/slurm/{name}.conf" for name in ("slurm", "plugstack", "slingshot")]
    private = [*settings, str(site.sim.authdir / "passwd"), str(site.sim.pki.client_key)]
    for name in site.cluster.hosts:
        found = site.run("ls", *private, host=name, check=False).stdout.split()
        assert sorted(found) == (sorted(private) if name == "ctl" else [])


def test_srun_on_the_login_node_is_served_released_and_explained(site):
    site.start_daemon(NO_SWEEP)
    job = site.allocate("-N3", "-n6", user=USER)
    result = site.step(job, "-N3", "-n6", REQUIRE, site.join, site.show_env, user=USER)
    assert tokens_in(result.stdout) == [site.token(job)] * 6
    assert all(task == tasks_in(result.stdout)[0] for task in tasks_in(result.stdout))
    wait_for(lambda: not site.held_steps(job), "the step's release")
    assert ("PATCH", f"prod-{job}", {"jobSteps": {"0": None}}) in site.writes()
    assert "has ended" not in site.log()  # srun released it, and no check of the daemon's

    status, account = site.document("explain", job, host="login", user=USER)
    assert status == 0
    assert [(step["step"], step["granted"]) for step in account["steps"]] == [("0", True)]


def test_a_batch_script_is_served_and_the_epilogs_hint_deletes_its_record(site):
    site.start_daemon(NO_SWEEP)
    script = f"srun {REQUIRE} {site.join} {site.show_env}; until [ -e end ]; do sleep 0.1; done"
    job = site.submit(script, "-N3", user=USER)
    wait_for(lambda: len(tasks_in(site.output(job))) == 3, "the step", 120)
    assert tokens_in(site.output(job)) == [site.token(job)] * 3
    wait_for(lambda: not site.held_steps(job), "the step's release")
    (site.cluster.workdir / "end").touch()
    site.finish(job)
    site.wait_until_tidy()
    assert site.deletions() == [f"prod-{job}"]


def test_a_bare_srun_gets_collectives_without_asking(site):
    site.start_daemon()

    def is_served():  # a stalled machine may miss timeout_ms
        tokens = tokens_in(site.run("srun", "-N3", site.show_env, user=USER).stdout)
        assert tokens == [tokens[0]] * 3
        return tokens[0]

    wait_for(is_served, "a step to get collectives", 120)
    site.wait_until_tidy()


def test_doctor_and_verify_pass(site):
    site.start_daemon(30)
    result = site.admin("doctor", "--json")
    assert (result.returncode, Report(result.returncode, result.stdout).problems) == (0, {})
    result = site.admin("verify", "--multicast")
    assert result.returncode == 0, result.stdout + result.stderr
    status, lists, answer = site.verify_nodes()
    assert (status, lists) == (0, {"sound": "n[1-3]"}), answer


@pytest.mark.parametrize("host", ["login", "n1"])
def test_a_host_that_is_cut_off_from_the_daemon(site, host):
    site.start_daemon()
    job = site.allocate("-N2", "--nodelist=n1,n2")
    _, live = site.start_holding_step(job, "-N2", REQUIRE)
    token = site.token(job)

    def launch(*options):
        """Starts srun on the host. Returns a function that gives what it has printed."""
        if host == "n1":
            batch = site.submit(site.shell("srun", *options, site.show_env), "-w", "n1,n2")
            return lambda: site.output(batch)
        path = site.directory / f"srun{len(options)}.out"
        with path.open("w") as out:
            site.cluster.popen("srun", "-N2", *options, site.show_env, stdout=out, stderr=out)
        return path.read_text

    with site.cluster.cut_from_daemon(host):
        auto, required = launch(), launch(REQUIRE)
        wait_for(lambda: len(tasks_in(auto())) == 2, "the auto step", 120)
        assert_ran_without(auto(), f"ctl:{DAEMON_PORT}", "timed out")
        wait_for(lambda: "slingshot: waiting up to" in required(), "the other step to wait", 120)
        # Only srun's host needs the daemon.
        elsewhere = site.step(job, REQUIRE, site.show_env, host="n3")
        assert tokens_in(elsewhere.stdout) == [token] * 2
        site.wait_for_a_whole_sweep()
        assert tasks_in(required()) == []
    wait_for(lambda: len(tasks_in(required())) == 2, "the step that waited", 120)
    first, second = tokens_in(required())
    assert first == second
    assert first not in (None, token)
    assert (site.token(job), f"prod-{job}" in site.deletions()) == (token, False)
    assert live in site.held_steps(job)


def test_a_release_that_is_lost_is_swept_up(site):
    site.start_daemon()
    job = site.allocate()
    _, live = site.start_holding_step(job, "-N2", REQUIRE)
    srun, ended = site.start_holding_step(job, "-N2", REQUIRE)
    with ExitStack() as partition:
        for host in "login", *site.cluster.nodes:
            partition.enter_context(site.cluster.cut_from_daemon(host))
        site.run("scancel", "--signal=KILL", f"{job}.{ended}")
        srun.communicate(timeout=120)
        swept = f"released step {ended} of prod-{job}: step {job}.{ended} has ended"
        wait_for(lambda: swept in site.log(), "the daemon to find the step ended", 120)
        site.wait_for_a_whole_sweep()
        assert (site.held_steps(job), site.deletions()) == ({live}, [])


def test_verify_names_the_nodes_that_are_cut_off(site):
    site.start_daemon()
    with site.cluster.cut_from_daemon("n1"), site.cluster.cut_from_fm("n3"):
        status, lists, answer = site.verify_nodes()
    assert (status, lists) == (1, {"no_daemon": "n1", "sound": "n2", "no_fm": "n3"}), answer


def test_a_daemon_that_is_cut_off_from_the_fm(site):
    site.start_daemon()
    job, doomed, new = (site.allocate() for _ in range(3))
    _, live = site.start_holding_step(job, "-N2", REQUIRE)
    srun, ended = site.start_holding_step(job, "-N2", REQUIRE)
    site.step(doomed, REQUIRE, "true")
    token = site.token(job)

    with site.cluster.cut_from_fm("ctl"):
        auto = site.step(new)
        assert_ran_without(auto.stdout + auto.stderr, "the fabric manager")
        required = site.cluster.popen("srun", f"--jobid={new}", "--overlap", REQUIRE, site.show_env)
        line = required.stderr.readline()
        assert "slingshot: waiting up to" in line
        assert "the fabric manager" in line
        site.run("scancel", "--signal=KILL", f"{job}.{ended}")
        srun.communicate(timeout=120)
        site.run("scancel", doomed)
        wait_for(lambda: "the sweep failed" in site.log(), "a sweep to fail", 120)
        result = site.admin("doctor", "--json")
        assert result.returncode == 1
        assert ADDRESSES["fm"] in Report(1, result.stdout).text("cert.server")
        assert (required.poll(), site.held_steps(job)) == (None, {live, ended})

    output, errors = required.communicate(timeout=300)
    assert (required.returncode, tokens_in(output)) == (0, [site.token(new)] * 2), errors
    wait_for(lambda: site.held_steps(job) == {live}, "the release that was held up", 120)
    wait_for(lambda: f"prod-{doomed}" not in site.sim.jobs(), "the ended job's record to go", 120)
    assert (site.token(job), set(site.deletions())) == (token, {f"prod-{doomed}"})
