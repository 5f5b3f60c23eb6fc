"""The files of slurm-conf/ work as shipped, with only their paths and addresses changed."""

import re
import shutil
import subprocess

import pytest

from slingshot.admin.epilog import notify_calls
from slingshot.admin.install.build import build_plugin
from slingshot.slurm.conf import CACHED_CONF, SlurmConf
from slingshot.slurm.plugstack import NOTIFY
from slingshot.slurm.versions import find_srun
from tests.support.samples import adapted, write_admin
from tests.support.site import reasons_in, tasks_in, write_script
from tests.support.waiting import wait_for


def on_cluster(cluster):
    address = f"127.0.0.1:{cluster.ports[0]} munge_socket={cluster.munged.socket}"
    address += " timeout_ms=30000"
    return {"/usr/lib/slurm-slingshot": cluster.plugin_dir, "DAEMON-HOST:6825": address}


@pytest.mark.slurm
def test_plugstack_line_serves_steps_from_its_threshold(site):
    site.start_daemon()
    site.cluster.set_plugstack(adapted("plugstack.conf", on_cluster(site.cluster)))
    small = site.run("srun", "--hwcoll=auto", "-N2", site.show_env)
    assert (tasks_in(small.stdout), reasons_in(small)) == ([{}, {}], [])

    changes = on_cluster(site.cluster) | {"min_nodes=64": "min_nodes=2"}
    site.cluster.set_plugstack(adapted("plugstack.conf", changes))
    assert [len(env) for env in tasks_in(site.run("srun", "-N2", site.show_env).stdout)] == [6, 6]


@pytest.mark.slurm
def test_epilog_frees_the_record_and_runs_the_sites_own(site):
    site.start_daemon(cleanup_period=86400)
    seen = site.cluster.workdir / "seen-by-site-epilog"
    theirs = write_script(site.directory / "theirs", f"#!/bin/sh\necho $SLURM_JOB_ID >>{seen}\n")
    changes = {
        "/usr/lib/slurm-slingshot": site.cluster.plugin_dir,
        "SLURM_CONF=": f"SLURM_CONF={site.cluster.conf}",
        "\nsite_epilog=\n": f"\nsite_epilog={theirs}\n",
    }
    write_script(site.cluster.directory / "epilog", adapted("slingshot-epilog", changes))
    job = site.allocate()
    site.step(job)
    assert list(site.sim.jobs()) == [f"prod-{job}"]
    site.run("scancel", job)
    site.wait_until_tidy()
    wait_for(lambda: seen.exists() and seen.read_text() == f"{job}\n", "the site's epilog")


@pytest.mark.slurm
def test_notify_is_an_epilog_by_itself(site):
    # A Slurm that was built to look in this cluster's folder.
    slurm = site.directory / "built"
    (slurm / "lib64").mkdir(parents=True)
    (slurm / "lib64/libslurm.so").write_text(f"\0{CACHED_CONF}\0{site.cluster.conf}\0")
    (slurm / "include").symlink_to(find_srun(None).parents[1] / "include")
    build_plugin(slurm / "ours", slurm)
    epilog = site.cluster.directory / "epilog"
    shutil.copy(slurm / "ours" / NOTIFY, epilog)
    site.start_daemon(cleanup_period=86400)
    job = site.allocate()
    site.step(job)
    assert list(site.sim.jobs()) == [f"prod-{job}"]
    site.run("scancel", job)
    site.wait_until_tidy()
    ((_, words),) = notify_calls(SlurmConf({"epilogslurmctld": str(epilog)}))
    assert words.split() == site.cluster.plugstack.read_text().split()[2:]


@pytest.mark.slurm
def test_cron_entry_sweeps_in_crons_environment(site):
    admin = write_admin(site.directory)
    changes = {"/usr/bin/slingshot-admin": admin, "/etc/slurm/slingshot.conf": site.config()}
    text = adapted("slurm-slingshot.cron", changes)
    (command,) = re.findall(r"(?m)^(?:[\d*/,-]+ ){5}root ([^%\n]+)\n", text)
    env = dict(re.findall(r"(?m)^(\w+)=(.*)", text)) | {"SLURM_CONF": str(site.cluster.conf)}
    site.sim.plant("prod-999999")
    result = subprocess.run(["/bin/sh", "-c", command], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr, site.sim.jobs()) == (0, "", {})
    assert result.stdout.startswith("deleted prod-999999")


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "slurm-slingshot.service"
    unit.write_text(adapted(unit.name, {"/usr/bin/slingshot-admin": write_admin(tmp_path)}))
    port = unit.with_suffix(".socket")
    port.write_text(adapted(port.name, {}))
    command = ["systemd-analyze", "verify", "--man=no", unit, port]
    result = subprocess.run(command, capture_output=True, text=True)
    # An unknown key is only a message.
    assert result.returncode == 0, result.stderr
    assert f"{unit.stem}." not in result.stdout + result.stderr
