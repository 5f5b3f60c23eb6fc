import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from slingshot.demo.cluster import FIRST_WITH_STEPMGR, Munged, slurm_release
from slingshot.demo.network import enter_private_network
from slingshot.errors import SlingshotError

pytest_plugins = ["tests.support.fixtures"]


def pytest_addoption(parser):
    parser.addoption("--stepmgr", action="store_true", help="run Slurm with enable_stepmgr")


def pytest_configure(config):
    # Under nohup or `&` these are ignored, and every program that a test starts would inherit that.
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    try:
        enter_private_network()
        if config.getoption("stepmgr") and slurm_release() < FIRST_WITH_STEPMGR:
            raise pytest.UsageError("--stepmgr needs Slurm 24.05 or later: see make test-releases")
    except SlingshotError as error:
        raise pytest.UsageError(str(error)) from error


@pytest.fixture(scope="session")
def stepmgr(request):
    return request.config.getoption("stepmgr")


@pytest.fixture(scope="session")
def make_public_dir():
    """Makes folders that, unlike tmp_path, every user can enter and that have room for sockets."""
    root = Path(tempfile.mkdtemp(prefix="sl", dir="/tmp"))
    root.chmod(0o755)

    def make():
        folder = Path(tempfile.mkdtemp(prefix="", dir=root))
        folder.chmod(0o755)
        return folder

    yield make
    shutil.rmtree(root)


@pytest.fixture
def public_dir(make_public_dir):
    return make_public_dir()


@pytest.fixture(scope="session")
def munged(make_public_dir):
    with Munged(make_public_dir()) as daemon:
        yield daemon
