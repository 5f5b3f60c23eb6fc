"""A switch with no trial before it, and the way back, while jobs run."""

import json

from tests.support import stock
from tests.support.daemon import Daemon
from tests.support.site import reasons_in
from tests.support.waiting import wait_for

NAME, TOKEN = "FI_CXI_COLL_JOB_ID", "FI_CXI_COLL_MCAST_TOKEN"


def grant_of(site, job, *options):
    result = site.step(job, *options, site.show_env)
    assert reasons_in(result) == []
    return stock.vni_and_grant(result.stdout)[1]


def requeued_job(site):
    job = site.allocate()
    site.cluster.requeue(job)
    site.wait_until_holding(job, run=1)
    return job


def import_and_serve(site, **settings):
    """Returns the daemon, and the SwitchParameters that the import printed."""
    cluster, config = site.cluster, site.directory / "slingshot.conf"
    config.touch()
    imported = site.admin("config", "import", "--output", config.with_name("new.conf"), "--json")
    assert imported.returncode == 0, imported.stderr
    document = json.loads(imported.stdout)
    (warning,) = document["warnings"]
    assert "fm_mtls_ca" in warning
    settings |= {
        "fm_mtls_ca": site.sim.settings()["fm_mtls_ca"],
        "listen": f"127.0.0.1:{cluster.ports[0]}",
        "munge_socket": cluster.munged.socket,
        "lock_file": site.directory / "lock",
    }
    added = "".join(f"{key}={value}\n" for key, value in settings.items())
    config.write_text(config.with_name("new.conf").read_text() + added)

    assert site.admin("cleanup", "--dry-run").returncode == 0
    daemon = Daemon(config, cluster.ports[0], cluster.env, cluster.munged)
    site.daemons.append(daemon)
    daemon.start().wait_for_first_sweep()
    assert daemon.status()["stock_plugin_active"]
    return daemon, document["switch_parameters"]


def test_a_running_job_keeps_its_token_and_addresses(make_stock_site):
    site = make_stock_site(collectives=True)
    cluster, job = site.cluster, site.allocate()
    before = grant_of(site, job)
    srun, step = site.start_holding_step(job)

    # No sweep follows the first, so only a step can make the daemon see the change.
    _, parameters = import_and_serve(site, cleanup_period=3600)
    assert parameters == stock.ONLY_VNIS
    assert grant_of(site, job)[TOKEN] == before[TOKEN]
    cluster.wait_for_steps(job, 1)
    cluster.restart_with(parameters)
    between = site.allocate()
    assert grant_of(site, between) == {}
    cluster.plug()

    after = grant_of(site, job, "--hwcoll=require")
    assert after | {"FI_CXI_COLL_JOB_STEP_ID": "0"} == before
    assert grant_of(site, between)[NAME] == f"prod-{between}"
    assert site.admin("cleanup").returncode == 0
    assert (srun.poll(), site.held_steps(job)) == (None, {step})
    for command in "doctor", "verify":
        result = site.admin(command)
        assert result.returncode == 0, result.stdout + result.stderr

    # The older job's step manager still needs the fabric manager. The newer job's does not.
    site.sim.stop()
    failed = site.step(job, check=False)
    assert failed.returncode != 0
    assert "Error configuring interconnect" in failed.stderr
    assert site.step(between).returncode == 0


def test_a_job_that_was_requeued_before_keeps_the_plain_name(make_stock_site):
    site = make_stock_site(collectives=True)
    cluster, job = site.cluster, requeued_job(site)
    plain = grant_of(site, job)
    assert plain[NAME] == f"prod-{job}"
    daemon, parameters = import_and_serve(site, cleanup_period=0.3)
    cluster.restart_with(parameters)
    cluster.plug()
    assert grant_of(site, job)[TOKEN] == plain[TOKEN]
    assert f"prod-{job}-r1" in site.sim.jobs()
    daemon.wait_for_sweeps()
    assert site.sim.jobs()[f"prod-{job}"]["sessionToken"] == plain[TOKEN]

    # The step manager would fail this step if it had to make its record again.
    site.sim.pool = 8
    assert grant_of(site, job, "--hwcoll=require")[TOKEN] == plain[TOKEN]
    site.run("scancel", job)
    site.wait_until_tidy()


def test_the_way_back(make_stock_site):
    site = make_stock_site(stepmgr=True)
    cluster, daemon = site.cluster, site.start_daemon(cleanup_period=0.3)
    job, requeued = site.allocate(), requeued_job(site)
    assert grant_of(site, requeued)[NAME] == f"prod-{requeued}-r1"
    srun, step = site.start_holding_step(job)

    cluster.set_plugstack("")
    cluster.restart_with(stock.with_collectives(site.sim))
    daemon.wait_for_sweeps()
    assert (srun.poll(), site.held_steps(job)) == (None, {step})

    # A running job's later steps have no collectives, and cannot ask for them.
    assert grant_of(site, job) == {}
    assert site.step(job, "--hwcoll=auto", "true", check=False).returncode == 255
    newer = site.allocate()
    token = grant_of(site, newer)[TOKEN]
    daemon.wait_for_sweeps()
    assert site.sim.jobs()[f"prod-{newer}"]["sessionToken"] == token

    site.run("scancel", job, requeued)
    wait_for(lambda: site.sim.jobs().keys() == {f"prod-{newer}"}, "the ended jobs' records to go")
    daemon.stop()
    site.run("scancel", newer)
    site.wait_until_tidy()
