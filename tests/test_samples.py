"""The files of slurm-conf/ work as shipped, with only their paths and addresses changed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from slingshot.config import Config, load_config, parse_config
from slingshot.config.settings import PARSERS
from slingshot.server import MAX_CONNECTIONS
from tests.support.site import reasons_in, tasks_in, write_script
from tests.support.waiting import wait_for

SAMPLES = Path(__file__).parents[1] / "slurm-conf"
CONF = SAMPLES / "slingshot.conf"


def write_admin(folder):
    """The script that pip would install."""
    text = f"#!{sys.executable}\nfrom slingshot.cli.main import main\nraise SystemExit(main())\n"
    return write_script(folder / "slingshot-admin", text)


def adapted(name, changes):
    text = (SAMPLES / name).read_text()
    for shipped, ours in changes.items():
        assert shipped in text
        text = text.replace(shipped, str(ours))
    return text


def on_cluster(cluster):
    address = f"127.0.0.1:{cluster.ports[0]} munge_socket={cluster.munged.socket}"
    return {"/usr/lib/slurm-slingshot": cluster.plugin_dir, "DAEMON-HOST:6825": address}


def test_configuration_loads_and_grants_nothing_until_edited():
    assert load_config(CONF, check_files=True) == Config()


def test_configuration_shows_every_key_once_and_works_with_all_of_them_set():
    assert sorted(re.findall(r"(?m)^#(\w+)=", CONF.read_text())) == sorted(PARSERS)
    config = parse_config(re.sub(r"(?m)^#(?=\w+=)", "", CONF.read_text()), CONF)
    assert config.why_disabled is None


def test_values_not_marked_as_examples_are_the_defaults():
    blocks = [block for block in CONF.read_text().split("\n\n") if "E.g." not in block]
    lines = re.findall(r"(?m)^#(\w+=.*)", "\n".join(blocks))
    assert "cleanup_period=30" in lines
    assert parse_config("\n".join(lines), CONF) == Config()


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
    changes = on_cluster(site.cluster) | {"\nsite_epilog=\n": f"\nsite_epilog={theirs}\n"}
    write_script(site.cluster.directory / "epilog", adapted("slingshot-epilog", changes))
    job = site.allocate()
    site.step(job)
    assert list(site.sim.jobs()) == [f"prod-{job}"]
    site.run("scancel", job)
    site.wait_until_tidy()
    wait_for(lambda: seen.exists() and seen.read_text() == f"{job}\n", "the site's epilog")


def test_epilog_succeeds_when_all_that_it_runs_fails(tmp_path):
    theirs = write_script(tmp_path / "theirs", "#!/bin/sh\nexit 3\n")
    write_script(tmp_path / "logger", '#!/bin/sh\necho "$@"\n')
    changes = {"/usr/lib": tmp_path, "\nsite_epilog=\n": f"\nsite_epilog={theirs}\n"}
    epilog = write_script(tmp_path / "epilog", adapted("slingshot-epilog", changes))
    env = {"SLURM_JOB_ID": "7", "PATH": str(tmp_path)}
    result = subprocess.run([epilog], env=env, capture_output=True, text=True)
    assert result.returncode == 0
    assert f"{theirs} exited with 3 for job 7" in result.stdout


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
    command = ["systemd-analyze", "verify", "--man=no", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    # An unknown key is only a message.
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stdout + result.stderr


def test_unit_suits_the_daemon(tmp_path):
    changes = {"/usr/bin/slingshot-admin": write_admin(tmp_path), "/etc/slurm": tmp_path}
    unit = dict(re.findall(r"(?m)^(\w+)=(.*)", adapted("slurm-slingshot.service", changes)))
    assert int(unit["LimitNOFILE"]) >= MAX_CONNECTIONS + 512
    (tmp_path / "slingshot.conf").write_text("fm_ulr=x\n")
    result = subprocess.run(unit["ExecStart"].split(), capture_output=True, text=True)
    assert "fm_ulr: unknown key" in result.stderr
    assert str(result.returncode) == unit["RestartPreventExitStatus"]
