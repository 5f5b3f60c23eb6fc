"""`config import`, and the change from Slurm's own plugin to ours."""

import json
from pathlib import Path

import pytest

from slingshot.cli.main import main
from slingshot.config import Config, load_config, parse_config
from tests.support.site import reasons_in, tasks_in
from tests.support.waiting import wait_for

OURS = "fm_url=https://fm/api,hwcoll_addrs_per_job=23,hwcoll_num_nodes=64"
PARAMETERS = f"vnis=1025-32767,job_vni,{OURS},tcs=A:B"
PLAIN = {"fm_url": "https://fm/api", "hwcoll_addrs_per_job": 23, "hwcoll_num_nodes": 64}
PAIR = {"fm_mtls_cert": Path("/c"), "fm_mtls_key": Path("/k")}


@pytest.fixture
def run_import(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "slurm.conf").write_bytes(text.encode())
        words = "--config", tmp_path / "out.conf", "config", "import", tmp_path / "slurm.conf"
        return main([*map(str, words), *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "text",
    [
        f"SwitchParameters={PARAMETERS}",
        f"\ufeffClusterName=a\r\nSwitchParameters={PARAMETERS}\r\n",
        f' switchPARAMETERS = "{PARAMETERS}"  # fm_auth=BASIC\n',
        f"SwitchType=switch/hpe_slingshot SwitchParameters={PARAMETERS} KillWait=3\n",
        f"SwitchParameters=vnis=1025-32767,job_vni,\\ # why\n{OURS},\\\ntcs=A:B\n",
        f"SwitchParameters=fm_auth=BASIC\nSwitchParameters={PARAMETERS}\n#SwitchParameters=x\n",
        f"SwitchParameters={PARAMETERS.replace('fm_url', 'FM_URL')},\n",
        f"SwitchParameters=hwcoll_num_nodes=2,{PARAMETERS}\n",
        f'SwitchParameters={PARAMETERS}\nNodeName=n1 Reason="a SwitchParameters=x" Weight=1\n',
    ],
)
def test_reads_slurm_conf_as_slurm_does(run_import, tmp_path, text):
    status, out, _ = run_import(text)
    assert status == 0
    assert load_config(tmp_path / "out.conf") == Config(**PLAIN)
    assert "  SwitchParameters=vnis=1025-32767,job_vni,tcs=A:B\n" in out


def test_includes_nest_and_start_from_slurm_confs_folder(run_import, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/alps.conf").write_text("include net.conf\n")
    (tmp_path / "sub/net.conf").write_text("SwitchParameters=fm_url=https://wrong\n")
    (tmp_path / "net.conf").write_text(f"\nSwitchParameters={PARAMETERS}\n")
    _, out, _ = run_import("ClusterName=Alps\nINCLUDE sub/%c.conf\n", "--json")
    document = json.loads(out)
    assert document["source"] == f"{tmp_path}/net.conf:2"
    assert document["settings"] == {key: str(value) for key, value in PLAIN.items()}
    assert sorted(document["remove"]) == sorted(PLAIN)


@pytest.mark.parametrize(
    ("extra", "expected", "warning"),
    [
        ("", {}, "the system's store"),
        ("fm_auth=basic", {"fm_auth": "BASIC"}, "certificate"),
        (r"fm_authdir=/a b\#c", {"fm_authdir": Path("/a b#c")}, "certificate"),
        ("fm_authdir_ctld=/c,fm_authdir=/n", {"fm_authdir": Path("/c")}, "fm_authdir_ctld"),
        ("fm_mtls_ca=/ca", {"fm_mtls_ca": Path("/ca")}, "against fm_mtls_ca"),
        ("fm_mtls_cert=/c", {}, "fm_mtls_cert was left out"),
        ("fm_mtls_key=/k,fm_mtls_url=https://m", {}, "fm_mtls_url was left out"),
        ("fm_mtls_cert=/c,fm_mtls_key=/k", PAIR, "the system's store"),
        (
            "fm_mtls_cert=/c,fm_mtls_key=/k,fm_mtls_ca=/ca,fm_mtls_url=https://m/",
            PAIR | {"fm_mtls_ca": Path("/ca"), "fm_mtls_url": "https://m"},
            None,
        ),
        ("hwcoll_num_nodes=0", {"hwcoll_num_nodes": 0}, "no step gets collectives"),
        (
            "hwcoll_addrs_per_job=0",
            {"hwcoll_addrs_per_job": 0, "hwcoll_num_nodes": 0},
            "hwcoll_num_nodes=64 was left out",
        ),
    ],
)
def test_result_means_what_it_meant_to_slurm_or_warns(
    run_import, tmp_path, extra, expected, warning
):
    status, out, err = run_import(f'SwitchParameters="{OURS},{extra}"', "--output", "-")
    assert status == 0
    assert parse_config(out, Path("x")) == Config(**PLAIN | expected)
    assert (warning in err) if warning else ("warning" not in err)
    assert "delete the line" in err
    assert not (tmp_path / "out.conf").exists()


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("ClusterName=a", 1, "has no fm_url"),
        ("SwitchParameters=vnis=1-9", 1, "slurm.conf:1: SwitchParameters has no fm_url"),
        (f"\nSwitchParameters={OURS},fm_auth=X", 78, 'slurm.conf:2: fm_auth: bad value "X"'),
        (f"SwitchParameters={OURS},fm_authdir", 78, "write fm_authdir=VALUE"),
        (f"SwitchParameters={OURS},fm_authdir=auth", 78, "absolute path"),
        ("SwitchParameters=fm_url=https://me:hunter2@fm", 78, "with no password"),
        ("SwitchParameters=fm_url=http://fm,fm_mtls_cert=/c,fm_mtls_key=/k", 78, "needs TLS"),
        (f"SwitchParameters={OURS},\\\n  fm_auth=BASIC", 78, "fm_auth stands outside"),
        (f"SwitchParameters={OURS}, job_vni", 78, 'from "job_vni" on'),
        ("Include slurm.conf", 78, "includes itself"),
        ("Include gone.conf", 78, "slurm.conf:1: cannot read"),
        ("Include *.conf", 78, "no wildcard"),
        ("Include %c.conf", 78, "ClusterName"),
        ("a\0=\0", 78, "not UTF-8"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(run_import, tmp_path, text, status, message):
    result, _, err = run_import(text)
    assert (result, message in err, "hunter2" in err) == (status, True, False), err
    assert not (tmp_path / "out.conf").exists()


def test_runs_twice_but_never_overwrites(run_import, tmp_path):
    target = tmp_path / "out.conf"
    run_import(f"SwitchParameters={OURS}")
    assert target.stat().st_mode & 0o777 == 0o644
    edited = target.read_text() + "# checked\n"
    target.write_text(edited)
    status, out, _ = run_import(f"SwitchParameters={OURS}")
    assert (status, "already has these settings" in out) == (0, True)
    status, _, err = run_import(f"SwitchParameters={OURS},fm_auth=BASIC")
    assert (status, "left alone" in err, target.read_text()) == (1, True, edited)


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
    # Debian does not build the stock plugin, so its records are planted.
    sim.plant(f"prod-{first}")
    sim.plant(f"prod-{requeued}", steps={"0": [11]})
    records = sim.jobs()

    output = site.directory / "imported.conf"
    document = json.loads(site.admin("config", "import", "--output", output, "--json").stdout)
    assert load_config(output) == load_config(
        site.config(listen=None, munge_socket=None, lock_file=None)
    )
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

    cluster.cancel_all()
    site.wait_until_tidy()
