"""These tests boot Debian trees: see `make test-ansible`. No other run collects them."""

import pytest

from tests.ansible_role.fleet import Fleet
from tests.support.rig import Rig
from tests.support.systemd import Host


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Slurm runs, and nothing of ours is installed. A file's tests share it."""
    with Rig() as rig, Host() as main, Host() as login:
        main.start_slurm()
        for name in "/etc/hosts", "/etc/resolv.conf", "/etc/slurm/slurm.conf":
            login.write(name, main.path(name).read_text())
        sim = rig.simulator(auth="OAUTH")
        yield Fleet(main, login, sim, tmp_path_factory.mktemp("ansible"))
