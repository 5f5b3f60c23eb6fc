"""Which tests need root, and the private network that those run in."""

import os
import signal
from pathlib import Path

import pytest

import tests.support.network  # noqa: F401 (it opens the machine's namespace before we leave it)
from slingshot.errors import SlingshotError
from slingshot.sandbox.network import enter_private_network
from tests.support.daemon import NO_STATE
from tests.support.sandbox import FIRST_WITH_STEPMGR, slurm_release

pytest_plugins = ["tests.support.deadlines", "tests.support.fixtures"]
# These run only when they are named: see `make help`.
collect_ignore = ["ansible_role", "outage", "platforms", "stock", "systemd"]

# These need no root, MUNGE or Slurm. They may run on the machine's own network, so they must
# connect only to servers that they start, and look up no host name.
UNPRIVILEGED = [
    Path(__file__).parent / name
    for name in ("unit", "core", "sim", "races", "released/test_interfaces.py")
]


def is_unprivileged(item):
    return any(item.path.is_relative_to(path) for path in UNPRIVILEGED)


def pytest_addoption(parser):
    parser.addoption("--stepmgr", action="store_true", help="run Slurm with enable_stepmgr")


def pytest_configure(config):
    os.environ["STATE_DIRECTORY"] = NO_STATE
    # The probe obeys these, as libfabric does, and no test may call a proxy of the machine's.
    for name in "http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY":
        os.environ.pop(name, None)
    # Under nohup or `&` these are ignored, and every program that a test starts would inherit that.
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    try:
        if config.getoption("stepmgr") and slurm_release() < FIRST_WITH_STEPMGR:
            raise pytest.UsageError("--stepmgr needs Slurm 24.05 or later: see make test-releases")
    except SlingshotError as error:
        raise pytest.UsageError(str(error)) from error


def pytest_collection_modifyitems(config, items):
    def cannot_run(item):
        if item.get_closest_marker("needs_stepmgr") and not config.getoption("stepmgr"):
            return True
        mark = item.get_closest_marker("since")
        return mark and slurm_release() < tuple(map(int, mark.args[0].split(".")))

    if left_out := set(filter(cannot_run, items)):
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def private_network(request):
    """Precedes all other fixtures. Each pytest-xdist worker gets a namespace of its own."""
    if not all(map(is_unprivileged, request.session.items)):
        try:
            enter_private_network()
        except SlingshotError as error:
            request.session.shouldfail = "no network namespace; `make check` needs none"
            raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture(autouse=True)
def keep_unprivileged(request, monkeypatch):
    if is_unprivileged(request.node):
        needed = {"munged", "plugin_dir"} & set(request.fixturenames)
        assert not needed, "this test needs MUNGE or Slurm, so it belongs in tests/cluster"
        # The machine may be a real site, whose settings name a real fabric manager.
        monkeypatch.setenv("SLINGSHOT_CONF", "/nonexistent/slingshot.conf")


@pytest.fixture(scope="session")
def stepmgr(request):
    return request.config.getoption("stepmgr")
