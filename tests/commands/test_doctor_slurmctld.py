"""doctor against what a real slurmctld runs: each kind of job_submit.lua, and the epilog."""

import itertools
import os
import re
import shutil
from contextlib import closing

import pytest

from slingshot.cli.main import main
from tests.support.doctor import Report
from tests.support.samples import SAMPLES
from tests.support.site import PluggedCluster, Site

pytestmark = pytest.mark.slurm

CHECK = "slurm.job_submit"
SHIPPED = (SAMPLES / "job_submit.lua").read_text()
RELEASED = (SAMPLES.parent / "tests/released/data/job_submit.lua").read_text()
SETTINGS = "hwcoll_num_nodes=3\nhwcoll_addrs_per_job=4\n"
OWN = """
function slurm_job_submit() slurm.log_user("the site's word") return slurm.%s end
function slurm_job_modify() return slurm.SUCCESS end
"""
MTIMES = itertools.count(2**31 - 1000)  # Slurm reads the script again if it is newer


@pytest.fixture(scope="module")
def licensed(make_public_dir, munged, plugin_dir, stepmgr, pki):
    home = make_public_dir()
    (home / "job_submit.lua").write_text(OWN % "SUCCESS")
    shutil.copy(plugin_dir / "slingshot-notify", home)  # it never runs, as no job does
    conf = ["JobSubmitPlugins=lua", "Licenses=hwcoll:2", f"EpilogSlurmctld={home}/slingshot-notify"]
    with (
        PluggedCluster(home, munged, plugin_dir, stepmgr=stepmgr, extra_conf=conf) as cluster,
        closing(Site(cluster, make_public_dir(), pki)) as site,
    ):
        cluster.run("scontrol", "update", "PartitionName=main", "MaxNodes=1")
        yield site


@pytest.fixture
def probe(licensed, monkeypatch, capsys):
    """The check's status and words. `beside` is the slingshot.conf that the script finds."""
    cluster = licensed.cluster
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))

    def run(script, beside=SETTINGS, **settings):
        (cluster.directory / "slingshot.conf").write_text(beside)
        (file := cluster.directory / "job_submit.lua").write_text(script)
        os.utime(file, (next(MTIMES),) * 2)
        capsys.readouterr()
        config = licensed.config(hwcoll_num_nodes=3, **settings)
        status = main(["--config", str(config), "doctor", "--json"])
        report = Report(status, capsys.readouterr().out)
        assert licensed.run("squeue", "-h", "-a", "-t", "all").stdout == ""
        (found,) = (check["status"] for check in report.checks if check["id"] == CHECK)
        return f"{found}: {report.text(CHECK)}"

    yield run
    cluster.plug()


@pytest.mark.parametrize(
    ("beside", "status", "words"),
    [
        (SETTINGS, "ok", "every 4 addresses, from 3 nodes up"),
        (
            SETTINGS.replace("=3", "=9"),
            "warning",
            "is 9: `require` jobs in between take no licence",
        ),
        (SETTINGS.replace("=3", "=2"), "warning", "is 2: `require` jobs in between wait"),
        (SETTINGS.replace("=3", "=0"), "warning", "is 0, which is off"),
        (SETTINGS.replace("=4", "=5"), "warning", "counts 5 addresses to a licence"),
        (f"{SETTINGS}RuleName=a Addrs=9", "warning", "cap is 4, but job_submit.lua's is 9"),
        (f"{SETTINGS}Include /dev/null", "warning", "controller, restore it; if it is empty on"),
        ("Include absent.conf", "warning", "job_submit.lua cannot read"),
    ],
)
def test_shipped_script_must_read_the_daemons_settings(probe, beside, status, words):
    verdict = probe(SHIPPED, beside)
    assert verdict.startswith(status)
    assert words in verdict


@pytest.mark.parametrize(
    ("threshold", "status", "words"),
    [(3, "ok", "from 3 nodes up"), (4, "warning", "is higher"), (2, "warning", "is lower")],
)
def test_edited_copy_of_the_released_script(probe, threshold, status, words):
    verdict = probe(RELEASED.replace("min_nodes = 1,", f"min_nodes = {threshold},"))
    assert verdict.startswith(status)
    assert words in verdict


def test_script_with_a_lower_cap_rejects_valid_jobs(probe):
    verdict = probe(SHIPPED, hwcoll_max_addrs_per_job=8)
    assert verdict.startswith("failure: the highest cap is 8, but job_submit.lua's is 4")
    beside = f"{SETTINGS}hwcoll_max_addrs_per_job=8"
    assert probe(SHIPPED, beside, hwcoll_max_addrs_per_job=8).startswith("ok")


def test_chained_script_that_is_never_reached(licensed, probe):
    (ours := licensed.cluster.directory / "hwcoll.lua").write_text(SHIPPED)
    verdict = probe(f'function slurm_job_submit() error("boom") end dofile("{ours}").chain()')
    if licensed.run("sbatch", "--test-only", "--wrap=true", check=False).returncode:
        assert re.match("failure: a Lua error in job_submit.lua rejects jobs.*boom", verdict)
    else:
        assert re.match("warning: .*exempt this user.*a Lua error in slurmctld's log", verdict)


def test_script_of_the_sites_alone(probe):
    assert probe(OWN % "SUCCESS").startswith("warning: Slurm has hwcoll licences, but no job_sub")
    verdict = probe(OWN % "ERROR")
    assert verdict.startswith("skipped: could not be tested")
    assert "the site's word" in verdict


def test_host_without_the_plugin_cannot_test(licensed, probe):
    licensed.cluster.set_plugstack("")
    assert probe(SHIPPED).startswith("skipped: could not be tested, as sbatch on this host")


def test_script_without_licences_is_a_failure(licensed, probe):
    cluster = licensed.cluster

    def restart_with(conf):
        cluster.stop_controller()
        cluster.conf.write_text(conf)
        cluster.start_controller()

    conf = cluster.conf.read_text()
    restart_with(conf.replace("Licenses=hwcoll:2", ""))
    try:
        assert probe(SHIPPED).startswith("failure: job_submit.lua adds a licence that Slurm lacks")
        assert probe(OWN % "ERROR").startswith("ok: none is needed")
    finally:
        restart_with(conf)


def test_notify_named_directly_must_find_the_plugins_line(licensed, tmp_path):
    notify = licensed.cluster.directory / "slingshot-notify"
    for conf, status in (licensed.cluster.conf, "ok"), (tmp_path / "slurm.conf", "warning"):
        default = rb"(?<=default-slurm-conf=)[^\0]+"
        notify.write_bytes(re.sub(default, bytes(conf), notify.read_bytes()))
        result = licensed.admin("doctor", "--json")
        assert "slurm.epilog" in Report(result.returncode, result.stdout).ids(status)
