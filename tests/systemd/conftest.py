"""These tests boot a Debian tree: see `make test-systemd`. No other run collects them."""

import pytest

from tests.support.packages import current_debs
from tests.support.rig import Rig
from tests.support.systemd import Host


@pytest.fixture(scope="package")
def debs():
    return sorted(current_debs().glob("*.deb"))


@pytest.fixture(scope="module")
def host():
    """Slurm runs on it, and nothing of ours is installed. A file's tests share it."""
    with Host() as host:
        host.start_slurm()
        yield host


@pytest.fixture(scope="module")
def fm():
    with Rig() as rig:
        yield rig.simulator()
