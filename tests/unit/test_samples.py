"""The files of slurm-conf/ that can be checked without a cluster."""

import re
import subprocess

import pytest

from slingshot.admin.install.samples import SOCKET, render
from slingshot.config import Config, load_config, parse_config
from slingshot.config.settings import PARSERS
from slingshot.daemon.server import MAX_CONNECTIONS
from tests.support.samples import SAMPLES, adapted, write_admin
from tests.support.site import write_script

CONF = SAMPLES / "slingshot.conf"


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


def test_epilog_succeeds_when_all_that_it_runs_fails(tmp_path):
    theirs = write_script(tmp_path / "theirs", "#!/bin/sh\nexit 3\n")
    write_script(tmp_path / "logger", '#!/bin/sh\necho "$@"\n')
    changes = {"/usr/lib": tmp_path, "\nsite_epilog=\n": f"\nsite_epilog={theirs}\n"}
    epilog = write_script(tmp_path / "epilog", adapted("slingshot-epilog", changes))
    env = {"SLURM_JOB_ID": "7", "PATH": str(tmp_path)}
    result = subprocess.run([epilog], env=env, capture_output=True, text=True)
    assert result.returncode == 0
    assert f"{theirs} exited with 3 for job 7" in result.stdout


@pytest.mark.parametrize(
    ("listen", "stream"),
    [(":6825", "6825"), (":7000", "7000"), ("10.1.2.3:7000",) * 2, ("[fd00::1]:7000",) * 2],
)
def test_the_installed_socket_unit_agrees_with_listen(tmp_path, listen, stream):
    config = parse_config(f"listen={listen}", CONF)
    unit = render(tmp_path, CONF, config, {"server": "ctl1:7000"}, None)[SOCKET]
    assert re.findall(r"(?m)^ListenStream=(.*)", unit) == [stream]


def test_unit_suits_the_daemon(tmp_path):
    changes = {"/usr/bin/slingshot-admin": write_admin(tmp_path), "/etc/slurm": tmp_path}
    unit = dict(re.findall(r"(?m)^(\w+)=(.*)", adapted("slurm-slingshot.service", changes)))
    assert int(unit["LimitNOFILE"]) >= MAX_CONNECTIONS + 512
    (tmp_path / "slingshot.conf").write_text("fm_ulr=x\n")
    result = subprocess.run(unit["ExecStart"].split(), capture_output=True, text=True)
    assert "fm_ulr: unknown key" in result.stderr
    assert str(result.returncode) == unit["RestartPreventExitStatus"]
