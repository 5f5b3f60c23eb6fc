"""A trial beside Slurm's own plugin, which serves from three nodes; the switch; and back."""

import json

import pytest

from slingshot.model import VARIABLES
from tests.support import stock
from tests.support.site import reasons_in, tasks_in
from tests.support.waiting import wait_for

NAME, TOKEN = "FI_CXI_COLL_JOB_ID", "FI_CXI_COLL_MCAST_TOKEN"
THRESHOLD = "FI_CXI_HWCOLL_MIN_NODES"  # shows whose variables they are
STOCK, OURS = "3", "2"


@pytest.fixture
def site(make_stock_site):
    site = make_stock_site(collectives=True, threshold=3)
    site.cluster.plug()
    return site


def grant_of(site, job, nodes, *options):
    result = site.step(job, f"-N{nodes}", *options, site.show_env)
    assert reasons_in(result) == []
    return stock.vni_and_grant(result.stdout, tasks=nodes)[1]


def test_its_steps_keep_their_variables_and_need_no_daemon(site):
    job = site.allocate("-N3")
    modes = [f"--hwcoll={mode}" for mode in ("auto", "require", "off")]
    for options in [], ["--export=NONE"], *([mode] for mode in modes):
        grant = grant_of(site, job, 3, *options)
        assert grant.keys() == set(VARIABLES)
        assert (grant[TOKEN], grant[THRESHOLD]) == (
            site.sim.jobs()[f"prod-{job}"]["sessionToken"],
            STOCK,
        )
    site.cluster.plug(default="off")
    assert grant_of(site, job, 3)[THRESHOLD] == STOCK
    # A small step neither asks nor inherits.
    site.cluster.plug()
    inner = "srun", "--overlap", "-N2", "-n2", site.show_env
    nested = site.step(job, "-N3", "sh", "-c", f"[ $SLURM_PROCID != 0 ] || {site.shell(*inner)}")
    assert (stock.vni_and_grant(nested.stdout)[1], reasons_in(nested)) == ({}, [])


def test_require_fails_where_neither_plugin_serves(site):
    site.start_daemon()
    job, require = site.allocate("-N4"), "--hwcoll=require"
    small = site.step(job, require, site.show_env, check=False)
    assert (small.returncode, tasks_in(small.stdout)) == (1, [])
    assert "only srun's steps of 3 nodes or more" in reasons_in(small)[0]
    assert not site.sim.jobs()

    # Slurm's own plugin gives a heterogeneous job nothing.
    part = "-N2", site.show_env
    both = site.run("srun", require, *part, ":", *part, check=False)
    assert (both.returncode, tasks_in(both.stdout)) == (1, [])
    assert "gave this step none" in both.stderr


def test_trial_switch_and_back(site):
    cluster, daemon = site.cluster, site.start_daemon(cleanup_period=0.3)
    trial = stock.with_collectives(site.sim, 3)
    large = site.allocate("-N3", "--hwcoll=require")
    silent, asking = site.allocate(), site.allocate("-N2", "--hwcoll=auto")

    theirs = grant_of(site, large, 3)
    srun, step = site.start_holding_step(large, "-N3")
    assert grant_of(site, silent, 2) == {}
    ours = grant_of(site, asking, 2, "--hwcoll=auto")
    assert (ours[NAME], ours[THRESHOLD]) == (f"prod-{asking}", OURS)
    site.step(asking, "--hwcoll=require", site.join)
    wait_for(lambda: not site.held_steps(asking), "our step's address to be free")
    batch = site.submit(f"srun {site.show_env}", "-N2", "--hwcoll=require")
    assert stock.vni_and_grant(site.finish(batch))[1][NAME] == f"prod-{batch}"
    wait_for(lambda: f"prod-{batch}" not in site.sim.jobs(), "the ended job's record to go")

    status = json.loads(site.admin("status", "--json").stdout)
    assert [record["job"] for record in status["records"]] == [asking]
    assert [(one["ours"], one["records"]) for one in status["clusters"]] == [(True, 1), (False, 1)]
    assert (status["pool_share"], status["daemons"][0]["state"]) == (408, "ok")
    assert "fewer than 3 nodes" in site.admin("explain", silent).stdout
    assert site.admin("release", large, "--force").returncode == 1
    ledger = {"STATE_DIRECTORY": str(daemon.state_dir)}
    assert site.admin("release", "--all", "--force", env=ledger).returncode == 0
    daemon.wait_for_sweeps()
    assert (set(site.sim.jobs()), site.held_steps(large)) == ({f"prod-{large}"}, {step})

    # slurm.conf has been edited, and nothing restarted yet.
    before = cluster.conf.read_text()
    cluster.conf.write_text(before.replace(trial, stock.ONLY_VNIS))
    assert grant_of(site, large, 3, "--hwcoll=require")[TOKEN] == theirs[TOKEN]

    cluster.wait_for_steps(large, 1)
    cluster.restart_with(stock.ONLY_VNIS)
    assert grant_of(site, large, 3, "--hwcoll=require")[TOKEN] == theirs[TOKEN]
    assert grant_of(site, silent, 2)[NAME] == f"prod-{silent}"
    newer = site.allocate("-N3")
    assert grant_of(site, newer, 3)[THRESHOLD] == OURS
    site.run("scancel", silent, asking, newer)
    wait_for(lambda: set(site.sim.jobs()) == {f"prod-{large}"}, "the ended jobs' records to go")

    cluster.wait_for_steps(large, 1)
    cluster.restart_with(trial)
    daemon.wait_for_sweeps()
    last = site.allocate("-N3")
    assert grant_of(site, last, 3, "--hwcoll=require")[THRESHOLD] == STOCK
    assert grant_of(site, site.allocate(), 2) == {}
    assert (srun.poll(), site.held_steps(large)) == (None, {step})
    cluster.cancel_all()
    site.wait_until_tidy()


def test_its_records_are_safe_while_slurm_is_down(site):
    site.start_daemon()
    job = site.allocate("-N3")
    grant_of(site, job, 3)
    site.cluster.stop_controller()
    assert site.admin("release", "--all", "--force").returncode == 0
    assert "Our records: none" in site.admin("status").stdout
    assert list(site.sim.jobs()) == [f"prod-{job}"]


def test_a_job_that_shrank_keeps_its_record_to_itself(site):
    site.start_daemon()
    job = site.allocate("-N3")
    grant_of(site, job, 3)
    site.run("scontrol", "update", f"JobId={job}", "NumNodes=2")
    # In this release the departing node deletes the record. In later ones it stays.
    site.wait_until_tidy()
    site.sim.plant(f"prod-{job}")
    result = site.step(job, "--hwcoll=auto", site.show_env)
    assert stock.vni_and_grant(result.stdout)[1] == {}
    assert "Slurm's own plugin is in charge of this job" in reasons_in(result)[0]
