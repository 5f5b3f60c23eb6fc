"""The change from Slurm's own plugin to ours with `config import`, while jobs are running."""

import json

import pytest

from slingshot.config import load_config
from tests.support.site import reasons_in, tasks_in
from tests.support.waiting import wait_for


@pytest.mark.slurm
def test_jobs_started_under_the_stock_plugin_keep_their_records(make_sim, make_site):
    sim = make_sim()
    stock = sim.settings() | {"hwcoll_addrs_per_job": 4, "hwcoll_num_nodes": 2}
    stock_line = "SwitchParameters=job_vni," + ",".join(f"{k}={v}" for k, v in stock.items())
    site = make_site(nodes=2, extra_conf=[stock_line])
    site.sim, cluster = sim, site.cluster
    cluster.set_plugstack("")

    def restart_with(line):
        cluster.stop_controller()
        cluster.conf.write_text(cluster.conf.read_text().replace(stock_line, line))
        cluster.start_controller()
        # A step that is asked for before its nodes have registered again waits a minute or more.
        nodes = "scontrol", "show", "nodes"
        wait_for(lambda: "SlurmdStartTime=None" not in site.run(*nodes).stdout, "the nodes")

    first, requeued = site.allocate(), site.allocate()
    cluster.requeue(requeued)
    site.wait_until_holding(requeued, run=1)
    assert site.run("squeue", "-h", "-j", requeued, "-O", "RestartCnt").stdout.strip() == "1"
    step = cluster.popen("srun", f"--jobid={requeued}", "--overlap", "sh", "-c", "echo; sleep 600")
    assert step.stdout.readline() == "\n"
    # Debian's packages lack the stock plugin, so its records are planted. tests/stock runs it.
    sim.plant(f"prod-{first}")
    sim.plant(f"prod-{requeued}", steps={"0": [11]})
    records = sim.jobs()

    output = site.directory / "imported.conf"
    document = json.loads(site.admin("config", "import", "--output", output, "--json").stdout)
    assert load_config(output) == load_config(site.config(listen=None, lock_file=None))
    daemon = site.start_daemon(cleanup_period=0.2)
    assert daemon.status()["stock_plugin_active"]
    daemon.wait_for_sweeps()

    restart_with(f"SwitchParameters={document['switch_parameters']}")
    wait_for(lambda: not daemon.status()["stock_plugin_active"], "the daemon to see the change")
    cluster.plug()
    daemon.wait_for_sweeps()
    assert site.admin("cleanup").returncode == 0
    assert sim.jobs() == records

    result = site.step(first)
    tokens = {env["FI_CXI_COLL_MCAST_TOKEN"] for env in tasks_in(result.stdout)}
    assert (tokens, reasons_in(result)) == ({records[f"prod-{first}"]["sessionToken"]}, [])
    names = {env["FI_CXI_COLL_JOB_ID"] for env in tasks_in(site.step(requeued).stdout)}
    assert names == {f"prod-{requeued}-r1"}
    daemon.wait_for_sweeps()
    assert sim.jobs()[f"prod-{requeued}"] == records[f"prod-{requeued}"]

    # Slurm's step manager would make an empty plain name again, so that stays too. A run that
    # began after the change has no such manager.
    later = site.allocate()
    cluster.requeue(later)
    site.wait_until_holding(later, run=1)
    sim.forget()
    sim.plant_many([f"prod-{job}{run}" for job in (requeued, later) for run in ("-r1", "")])
    wait_for(lambda: f"prod-{later}" not in sim.jobs(), "the later job's old record to go")
    daemon.wait_for_sweeps()
    assert sim.jobs().keys() == {f"prod-{requeued}", f"prod-{requeued}-r1", f"prod-{later}-r1"}

    cluster.cancel_all()
    site.wait_until_tidy()
